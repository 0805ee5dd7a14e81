-- Stores a new message.
--include ready delivery

local function set_expiry(q, id, expires)
  if expires > 0 then
    redis.call('ZADD', q.keys.expiring, expires, id)
    set(q, 'expiring', true)
  end
end

-- Gives each message the row of `flows` that names its position, as its `flow`.
local function attach_flows(messages, flows)
  for _, flow in ipairs(flows) do
    messages[flow.position].flow = flow
  end
end

-- `message` has an `id`, a `lane`, when it is `due` and `expires` (0 for never), and its `stored`
-- bytes. Unless it is plain it has a `flow` (see flow/arriving.lua), and perhaps the `credit` on
-- which its tenant holds it. It goes to the end of its lane, into the schedule, or is blocked.
local function enqueue(q, message, exempt)
  local id, size = message.id, #message.stored
  local entry = { place = new_place(q, message.lane), exempt = exempt }
  redis.call('HSET', q.keys.messages, id, message.stored)
  resize(q, 1, size)
  set_expiry(q, id, message.expires)
  if message.flow or q.paused_tasks and pause_on(q, message.stored) then
    flow_control(q).admit(q, message, entry.place, exempt)
  elseif message.due > now then
    entry.size, entry.due, entry.task_id = size, message.due, task_id_of(message.stored)
    redis.call('HSET', q.keys.deliveries, id, pack_delivery(entry))
    redis.call('ZADD', q.keys.scheduled, message.due, id)
    redis.call('HSET', q.keys.by_task, entry.task_id, id)
    remind(q, message.due)
  else
    add_plain(q, id, entry)
  end
end
