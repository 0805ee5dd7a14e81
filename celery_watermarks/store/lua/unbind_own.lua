-- Deletes the exchange that Celery made for a queue, if it serves no other purpose.
--
-- Keys: the hash of the exchange that has the queue's name.
-- Arguments: the binding of the queue by its own name.

local found = redis.call('HMGET', KEYS[1], 'type', ARGV[1])
if found[1] == 'direct' and found[2] and redis.call('HLEN', KEYS[1]) == 2 then
  redis.call('DEL', KEYS[1])
end
