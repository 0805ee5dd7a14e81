-- Copies a queue's resolved limits into its own hash, where its scripts can reach them on any
-- topology. This also makes it durable, if it began as a transient queue.
--
-- Keys: one queue's.
-- Arguments: the catalog's epoch and revision, the limits.
-- Outcome: {'done', events}. A revision older than the one that it has changes nothing.
--include queue episode

local q = open_queue(1)
local revision = tonumber(redis.call('HGET', q.keys.meta, 'revision'))
if q.epoch == ARGV[1] and revision >= tonumber(ARGV[2]) then
  return { 'done', events }
end
if q.ttl then
  q.ttl = nil
  redis.call('HDEL', q.keys.meta, 'ttl')
  for _, key in ipairs(expiring_keys(q)) do
    redis.call('PERSIST', key)
  end
end
redis.call('HSET', q.keys.meta, 'epoch', ARGV[1], 'revision', ARGV[2], 'limits', ARGV[3])
q.limits = in_force(cjson.decode(ARGV[3]))
review_episode(q)
save(q)
return { 'done', events }
