-- The schedule: messages that wait in `scheduled` until they are due. Those under flow control wait
-- in `flow_scheduled`, which only that writes.
--include delivery

local function is_scheduled(q, id)
  return redis.call('ZSCORE', q.keys.scheduled, id)
    or q.flow and redis.call('ZSCORE', q.keys.flow_scheduled, id)
end

local function unschedule(q, id, delivery)
  redis.call('ZREM', q.keys.scheduled, id)
  if delivery and redis.call('HGET', q.keys.by_task, delivery.task_id) == id then
    redis.call('HDEL', q.keys.by_task, delivery.task_id)
  end
end

local function promote(q, id, delivery)
  unschedule(q, id, delivery)
  if delivery then
    delivery.task_id = nil
    make_ready(q, id, delivery)
  end
end

-- Puts a message whose lease has ended in the schedule. It keeps its place for when it is due.
local function defer(q, id, delivery, due)
  delivery.due, delivery.token, delivery.started, delivery.early = due, '', false, false
  redis.call('HSET', q.keys.deliveries, id, pack_delivery(delivery))
  if not (q.flow and flow_control(q).resume(q, id, due, delivery.exempt)) then
    redis.call('ZADD', q.keys.scheduled, due, id)
    remind(q, due)
  end
end
