-- Takes a deleted queue out of the registry, unless it has been registered since it was marked.
-- Its place among the named stays taken for a while, which bounds how fast new series appear.
--
-- Keys: registry, reviews, named.
-- Arguments: the queue, the mark.
-- Outcome: 1 if it has left, else 0.

local NAME_KEPT_MS = 24 * 60 * 60 * 1000

local registry, reviews, named = unpack(KEYS)
if tonumber(redis.call('ZSCORE', reviews, ARGV[1])) ~= tonumber(ARGV[2]) then
  return 0
end
redis.call('SREM', registry, ARGV[1])
redis.call('ZREM', reviews, ARGV[1])
local free_at = redis.call('TIME')[1] * 1000 + NAME_KEPT_MS
redis.call('ZADD', named, 'XX', string.format('%d', free_at), ARGV[1])
return 1
