-- Frees the facts that have grown old in a queue where nothing happens to push them out.
--
-- Keys: one queue's.
--include queue facts/points facts/refused

local SILENT_HOLDER_MS = 10 * 60 * 1000

local keys = queue_keys(1)
local q = { keys = keys }
local sampled_at = tonumber(redis.call('HGET', keys.meta, 'sampled_at'))
if not sampled_at or now - sampled_at > 7 * DAY_MS then
  redis.call('UNLINK', keys.history, keys.runs, keys.holders)
end
if sampled_at then
  forget_points(q)
  forget_refusals(q)
  local runs = redis.call('HGETALL', keys.runs)
  for i = 1, #runs, 2 do
    if now - cmsgpack.unpack(runs[i + 1]).at > 7 * DAY_MS then
      redis.call('HDEL', keys.runs, runs[i])
    end
  end
  for _, holder in ipairs(redis.call('HKEYS', keys.holders)) do
    if now - string.match(redis.call('HGET', keys.holders, holder), '^%d+') > SILENT_HOLDER_MS then
      redis.call('HDEL', keys.holders, holder)
    end
  end
end
