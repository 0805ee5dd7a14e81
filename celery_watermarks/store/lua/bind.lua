-- Records an exchange's type, and a binding if one is given.
--
-- Keys: the exchange's hash.
-- Arguments: its type; optionally a binding.

redis.call('HSET', KEYS[1], 'type', ARGV[1])
if ARGV[2] then
  redis.call('HSET', KEYS[1], ARGV[2], '')
end
