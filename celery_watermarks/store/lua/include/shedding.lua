-- Bounds a transient queue, which holds Celery's replies and refuses nothing.
--include ready remove

local MOST_TRANSIENT, MOST_TRANSIENT_BYTES = 100000, 64000000
local MOST_SHED_AT_ONCE = 100

local function shed_oldest(q)
  for _ = 1, MOST_SHED_AT_ONCE do
    local is_full = q.held > MOST_TRANSIENT or q.bytes > MOST_TRANSIENT_BYTES
    local oldest = is_full and list_plain(q, 1)[1]
    if not oldest then
      return
    end
    remove(q, { oldest.id }, redis.call('HSTRLEN', q.keys.messages, oldest.id))
  end
end
