-- Replaces or removes an operator's override, and forgets those that have ended.
--
-- Keys: catalog.
-- Arguments: its field, the limits that it changes ('' removes), for how many ms.
--
-- An entry is `<when it ends> <limits>`.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local ends = string.find(fields[i], '^override:') and string.match(fields[i + 1], '^%d+')
  if ends and (tonumber(ends) <= now or fields[i] == ARGV[1]) then
    redis.call('HDEL', KEYS[1], fields[i])
  end
end
if ARGV[2] ~= '' then
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%d ', now + ARGV[3]) .. ARGV[2])
end
redis.call('HINCRBY', KEYS[1], 'revision', 1)
