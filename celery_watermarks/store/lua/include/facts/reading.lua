-- Reads messages for what they say of themselves, within a budget: reading one copies all of it.
--include queue pausing

local MOST_BYTES_READ = 8000000

local bytes_left = MOST_BYTES_READ

-- Nothing, if it is gone or would pass the budget.
local function read_within_budget(q, id)
  if q.bytes > MOST_BYTES_READ then
    local size = redis.call('HSTRLEN', q.keys.messages, id)
    if size > bytes_left then
      return nil
    end
    bytes_left = bytes_left - size
  end
  return redis.call('HGET', q.keys.messages, id)
end
