-- A delivery is what the queue knows of a message that is scheduled or has ever been claimed.
-- A message that has only been ready has none, which keeps a backlog small.

local function pack_delivery(d)
  return cmsgpack.pack(d.place, d.size, d.exempt or false, d.due or 0, d.starts or 0,
    d.token or '', d.redelivered or false, d.alone or false, d.started_alone or false,
    d.task_id or '')
end

local function unpack_delivery(packed)
  if not packed then
    return nil
  end
  local place, size, exempt, due, starts, token, redelivered, alone, started_alone, task_id =
    cmsgpack.unpack(packed)
  return {
    place = place, size = size, exempt = exempt, due = due, starts = starts, token = token,
    redelivered = redelivered, alone = alone, started_alone = started_alone, task_id = task_id,
  }
end

local function size_and_token(packed)
  if packed then
    local _, size, _, _, _, token = cmsgpack.unpack(packed)
    return size, token
  end
end

local function read_delivery(q, id)
  return unpack_delivery(redis.call('HGET', q.keys.deliveries, id))
end

local function make_ready(q, id, delivery)
  delivery.started_alone = false
  redis.call('HSET', q.keys.deliveries, id, pack_delivery(delivery))
  redis.call('ZADD', delivery.exempt and q.keys.exempt or q.keys.ready, delivery.place, id)
  wake(q, delivery.place < LANE)
end

-- A stored message starts with its task's id, behind one byte of length.
local function task_id_of(message)
  return string.sub(message, 2, 1 + (string.byte(message) or 0))
end
