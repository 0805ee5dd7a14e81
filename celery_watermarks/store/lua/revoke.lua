-- Records that tasks are revoked, so that whichever worker claims one discards it. A scheduled
-- one goes to the front at once, to give its place in the depth back.
--
-- Keys: one queue's.
-- Arguments: task ids.
-- Outcome: {'done', events}
--include queue episode schedule revoked

local q = open_queue(1)
if not q.epoch then
  return { 'done', events }
end
for _, task_id in ipairs(ARGV) do
  redis.call('ZADD', q.keys.revoked, now, task_id)
  local id = redis.call('HGET', q.keys.by_task, task_id)
  local delivery = id and read_delivery(q, id)
  if delivery then
    delivery.place, delivery.due, delivery.exempt = delivery.place % LANE, now, true
    promote(q, id, delivery)
  end
end
forget_revocations(q)
remind(q, now + REVOKED_MS)
save(q)
return { 'done', events }
