-- Sets how long a queue of replies outlives its last use.
--
-- Keys: one queue's.
-- Arguments: that time, in ms.
-- Outcome: how many messages wait in it.
--include queue

local q = open_queue(1)
if not q.epoch then
  set(q, 'ttl', tonumber(ARGV[1]))
  save(q)
end
return q.held - redis.call('ZCARD', q.keys.leased)
