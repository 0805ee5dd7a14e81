-- Deletes scheduled messages that a stock broker now has. Those that have fallen due stay.
--
-- Keys: one queue's.
--list ids id
-- Outcome: {'done', events}
--include queue episode schedule remove save

local q = open_queue(1)
for _, id in ipairs(args.ids) do
  if is_scheduled(q, id) then
    unschedule(q, id, read_delivery(q, id))
    remove(q, { id }, redis.call('HSTRLEN', q.keys.messages, id))
    count(q, 'acknowledged', 1)
  end
end
review_episode(q)
save(q)
return { 'done', events }
