-- Adds the counters of a deleted queue to those of its series, once for each life.
--
-- Keys: tallies, tallied.
-- Arguments: the life; then a series and its counters, as JSON, for each.

-- Longer than a scrape, which may have read the queue before it was deleted.
local TALLIED_SECONDS = 120
local MOST_FORGOTTEN_AT_ONCE = 100

local tallies, tallied = unpack(KEYS)
local now = tonumber(redis.call('TIME')[1])
if ARGV[1] == '' or redis.call('ZADD', tallied, 'NX', now, ARGV[1]) == 0 then
  return
end
for i = 2, #ARGV, 2 do
  local sums, fields = cjson.decode(redis.call('HGET', tallies, ARGV[i]) or '{}'), {}
  for counter, amount in pairs(cjson.decode(ARGV[i + 1])) do
    sums[counter] = (sums[counter] or 0) + amount
  end
  -- cjson would keep only 14 digits.
  for counter, sum in pairs(sums) do
    fields[#fields + 1] = string.format('"%s":%d', counter, sum)
  end
  redis.call('HSET', tallies, ARGV[i], '{' .. table.concat(fields, ',') .. '}')
end
local old = redis.call('ZCOUNT', tallied, '-inf', now - TALLIED_SECONDS)
if old > 0 then
  redis.call('ZREMRANGEBYRANK', tallied, 0, math.min(old, MOST_FORGOTTEN_AT_ONCE) - 1)
end
