-- The ids of messages that have left the queue, so that a repeated publish stores nothing.
-- Scores say when to forget.
--include recent_bounds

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
  local entries, forget_at = {}, string.format('%d', now + RECENT_MS)
  for i, id in ipairs(ids) do
    entries[2 * i - 1], entries[2 * i] = forget_at, id
  end
  redis.call('ZADD', q.keys.recent, unpack(entries))
  remind(q, now + RECENT_MS)
  if redis.call('HINCRBY', q.keys.meta, 'remembered', #ids) % TRIM_EVERY < #ids then
    forget_old(q.keys.recent)
  end
end
