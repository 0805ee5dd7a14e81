-- Extends leases.
--
-- Keys: one queue's.
-- Arguments: lease ms; then an id and a token for each message.
-- Outcome: the positions, from 1, of the messages that the caller no longer holds.
--include queue delivery

local q, lost = { keys = queue_keys(1) }, {}
for i = 2, #ARGV, 2 do
  local id = ARGV[i]
  local delivery = read_delivery(q, id)
  if delivery and delivery.token == ARGV[i + 1] and redis.call('ZSCORE', q.keys.leased, id) then
    redis.call('ZADD', q.keys.leased, now + ARGV[1], id)
  else
    lost[#lost + 1] = i / 2
  end
end
return lost
