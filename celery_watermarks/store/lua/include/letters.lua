-- A dead letter is a line of JSON, then the stored message. In `dead`, lane 0 holds the letters
-- that are trimmed first, and lane 1 the rest. Lane -1 is not listed: it holds letters that are
-- safe in an archive, until a worker has told their waiters.
--include delivery remove

local EXPENDABLE = { maxlen = true, expired = true }
local MOST_TRIMMED_AT_ONCE = 20

local function delete_letter(q, id)
  local size = redis.call('HSTRLEN', q.keys.letters, id)
  redis.call('HDEL', q.keys.letters, id)
  redis.call('ZREM', q.keys.dead, id)
  redis.call('ZREM', q.keys.untold, id)
  redis.call('HDEL', q.keys.replaying, id)
  return redis.call('HINCRBY', q.keys.meta, 'dead_bytes', -size)
end

local function trim_letters(q, dead_bytes)
  local most, most_bytes = q.limits.max_dead or NEVER, q.limits.max_dead_bytes or NEVER
  local letters = redis.call('ZCARD', q.keys.dead)
  for _ = 1, MOST_TRIMMED_AT_ONCE do
    if letters <= most and dead_bytes <= most_bytes or letters == 0 then
      return
    end
    local oldest = redis.call('ZRANGE', q.keys.dead, 0, 0, 'WITHSCORES')
    letters, dead_bytes = letters - 1, delete_letter(q, oldest[1])
    if tonumber(oldest[2]) < LANE then
      count(q, 'trimmed_expendable', 1)
    else
      count(q, 'trimmed', 1)
      announce(q, 'trimmed', 1, 0, oldest[1])
    end
  end
end

-- `death` has `reason`, `starts` and `detail`; `untold` if whoever waits has yet to hear of it.
local function write_letter(q, id, message, death, untold)
  death.buried_at = now
  local letter = cjson.encode(death) .. '\n' .. message
  if q.ttl or redis.call('HSETNX', q.keys.letters, id, letter) == 0 then
    return
  end
  set(q, 'tick', math.max(q.tick + 1, now * TICKS_PER_MS))
  redis.call('ZADD', q.keys.dead, (EXPENDABLE[death.reason] and 0 or LANE) + q.tick, id)
  count(q, 'buried:' .. death.reason, 1)
  if not EXPENDABLE[death.reason] then
    announce(q, 'buried', 1, 0, death.reason)
  end
  if untold then
    redis.call('ZADD', q.keys.untold, now, id)
    remind(q, now)
  end
  trim_letters(q, redis.call('HINCRBY', q.keys.meta, 'dead_bytes', #letter))
end

local function bury(q, id, death, untold)
  local message = redis.call('HGET', q.keys.messages, id) or ''
  local delivery = read_delivery(q, id)
  local place = delivery and delivery.place or tonumber(redis.call('ZSCORE', q.keys.ready, id))
  death.enqueued_at = place and math.floor(place % LANE / TICKS_PER_MS)
  write_letter(q, id, message, death, untold)
  remove(q, { id }, #message)
end
