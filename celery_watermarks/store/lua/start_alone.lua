-- Records that a message on its last chance is starting, with nothing else beside it.
--
-- Keys: one queue's.
-- Arguments: id, token.
-- Outcome: 1, or 0 if the caller no longer holds it.
--include queue delivery

local q, id = { keys = queue_keys(1) }, ARGV[1]
local delivery = read_delivery(q, id)
if not (delivery and delivery.token == ARGV[2] and redis.call('ZSCORE', q.keys.leased, id)) then
  return 0
end
delivery.started_alone = true
redis.call('HSET', q.keys.deliveries, id, pack_delivery(delivery))
return 1
