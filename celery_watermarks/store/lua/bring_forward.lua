-- Moves scheduled and blocked tasks that are revoked to the front, where a worker discards them.
-- That gives their place in the depth back.
--
-- Keys: one queue's.
--list task_ids task_id
-- Outcome: {'done', events}
--include queue schedule save

local q = open_queue(1)
for _, id in ipairs(redis.call('HMGET', q.keys.by_task, unpack(args.task_ids))) do
  local delivery = id and read_delivery(q, id)
  if delivery then
    delivery.place, delivery.due, delivery.exempt = urgent_place(delivery.place), now, true
    promote(q, id, delivery)
  end
end
for _, task_id in ipairs(q.flow and args.task_ids or {}) do
  flow_control(q).bring_forward(q, task_id)
end
save(q)
return { 'done', events }
