-- Deletes scheduled messages that a stock broker now has. Those that have fallen due stay.
--
-- Keys: one queue's.
-- Arguments: their ids.
-- Outcome: {'done', events}
--include queue episode schedule remove

local q, ids, bytes = open_queue(1), {}, 0
for _, id in ipairs(ARGV) do
  if redis.call('ZSCORE', q.keys.scheduled, id) then
    unschedule(q, id, read_delivery(q, id))
    ids[#ids + 1] = id
    bytes = bytes + redis.call('HSTRLEN', q.keys.messages, id)
  end
end
if ids[1] then
  remove(q, ids, bytes)
  count(q, 'acknowledged', #ids)
  review_episode(q)
  save(q)
end
return { 'done', events }
