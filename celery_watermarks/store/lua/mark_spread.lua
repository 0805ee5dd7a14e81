-- Notes that every registered queue has been given a revision of the catalog.
--
-- Keys: catalog.
-- Arguments: epoch, revision.

local known = redis.call('HMGET', KEYS[1], 'epoch', 'spread')
if known[1] == ARGV[1] and tonumber(known[2]) < tonumber(ARGV[2]) then
  redis.call('HSET', KEYS[1], 'spread', ARGV[2])
end
