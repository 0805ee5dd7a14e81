-- Gives back leased messages that were sent without their tasks' keys, and puts them under flow
-- control. Each keeps its place and its count of starts. Those no longer held are left alone.
--
-- Keys: one queue's.
--list leases id token stored tenant keys  -- The message with its new headers, and its flow.
-- Outcome: {'done', events}
--include queue lease save

local q = open_queue(1)
for _, lease in ipairs(args.leases) do
  local id, delivery = lease.id, give_up_lease(q, lease)
  if delivery then
    local before = flow_control(q).entry_of(q, id) or {}
    flow_control(q).forget(q, { id })
    redis.call('HSET', q.keys.messages, id, lease.stored)
    resize(q, 0, #lease.stored - delivery.size)
    delivery.size, delivery.token = #lease.stored, ''
    delivery.started, delivery.early = false, false
    redis.call('HSET', q.keys.deliveries, id, pack_delivery(delivery))
    flow_control(q).admit(q, {
      id = id, stored = lease.stored, flow = lease, due = 0,
      keyed_late = task_digest_of(lease.stored), has_delivery = true,
      lane = before.rank and before.rank / STEPS_PER_LANE or lane_of(delivery.place),
      credit = before.credit or not before.tenant and delivery.exempt and 'exempt',
    }, delivery.place, delivery.exempt)
  end
end
save(q)
return { 'done', events }
