--include delivery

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
