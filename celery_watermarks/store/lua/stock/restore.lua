-- On a stock broker: puts an unacknowledged message back at the head of its lists, as Kombu does.
--
-- Keys: `unacked`, `unacked_index`, then the lists.
-- Arguments: its delivery tag, and the entry for the lists.
-- Outcome: 1, or 0 if it was no longer unacknowledged. An error if a list's key has another type.

for i = 3, #KEYS do
  -- Scripts do not roll back, so this must fail before the first write.
  redis.call('LLEN', KEYS[i])
end
if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 then
  return 0
end
redis.call('ZREM', KEYS[2], ARGV[1])
for i = 3, #KEYS do
  redis.call('RPUSH', KEYS[i], ARGV[2])
end
return 1
