-- The publish memory: the ids of messages that have left the queue, each scored by when to forget
-- it. A publish that is repeated finds its id here, and stores nothing.
--include queue

local RECENT_MS = 5 * 60 * 1000
local MOST_REMEMBERED = 100000
-- The set is trimmed once for so many ids, which keeps up and costs next to nothing.
local TRIM_EVERY = 256
local MOST_FORGOTTEN_AT_ONCE = 2000

local function forget_old(key)
  local surplus = math.max(
    redis.call('ZCOUNT', key, '-inf', now), redis.call('ZCARD', key) - MOST_REMEMBERED)
  if surplus > 0 then
    redis.call('ZREMRANGEBYRANK', key, 0, math.min(surplus, MOST_FORGOTTEN_AT_ONCE) - 1)
  end
end

local function remember(q, ids)
  if q.ttl then
    return
  end
  local entries, forget_at = new_list(), digits(now + RECENT_MS)
  for i = 1, #ids do
    entries[2 * i - 1], entries[2 * i] = forget_at, ids[i]
  end
  redis.call('ZADD', q.keys.recent, unpack(entries))
  remind(q, now + RECENT_MS)
  set(q, 'remembered', q.remembered + #ids)
  if q.remembered % TRIM_EVERY < #ids then
    forget_old(q.keys.recent)
  end
end
