-- The first step of publish.lua. It sorts a queue's part of a send into new messages, repeats to
-- merge and duplicates to pass over, and sums up what admission has to judge. It changes nothing.
--include queue admission

-- The first task's id for each duplicate and each repeat.
local duplicates, keys_in_use = {}, {}

-- False for a repeat of a publish that was stored, and for a duplicate of another by its key.
local function is_new(q, message)
  if redis.call('HEXISTS', q.keys.messages, message.id) == 1
    or redis.call('ZSCORE', args.relayed and q.keys.relayed or q.keys.recent, message.id) then
    return false
  elseif message.key == '' then
    return true
  end
  --include idempotency
  -- One publish may be bound for several queues, and is no duplicate of itself.
  local earlier = keys_in_use[message.key]
  local first = earlier and earlier.id ~= message.id and task_id_of(earlier.stored)
    or first_task_with(message.key)
  if first then
    duplicates[#duplicates + 1] = first
  else
    keys_in_use[message.key] = message
  end
  return not first
end

-- On a Cluster: the tasks of which the caller has said whether they are revoked, and those to ask
-- of.
local revoked, to_look_up = {}, {}
for _, one in ipairs(args.looked_up) do
  revoked[one.task_id] = one.is_revoked
end

local function is_revoked(task_id)
  if not args.sees_revocations and revoked[task_id] == nil then
    to_look_up[#to_look_up + 1] = task_id
  end
  return revoked[task_id] or args.sees_revocations and redis.call('ZSCORE', revocations, task_id)
end

-- A repeat is lost if it is merged into a task that will be discarded. One that is larger than the
-- first may take the queue as far as a task's own send could.
local function may_merge(q, message, id, task_id)
  local most = not EXEMPT[message.admission] and limits_of(q).ceiling_bytes
  local growth = most and #message.stored - redis.call('HSTRLEN', q.keys.messages, id)
  return not is_revoked(task_id) and not (most and growth > 0 and q.bytes + growth > most)
end

-- Returns whether a message repeats one that waits or has come before it, and so is to be merged.
local function is_repeat(q, message)
  local unique = message.flow.keys ~= '' and flow_control(q).unique_key_of(message)
  if not unique then
    return false
  end
  q.first_by_key = q.first_by_key or {}
  local earlier, id, task_id = q.first_by_key[unique], flow_control(q).holder_of(q, unique)
  if earlier then
    id, task_id = earlier.id, task_id_of(earlier.stored)
  elseif id and not may_merge(q, message, id, task_id) then
    id = nil
  end
  if id then
    q.repeats[#q.repeats + 1] = { message = message, id = id, task_id = task_id }
    duplicates[#duplicates + 1] = task_id
  else
    q.first_by_key[unique] = message
  end
  return id ~= nil
end

local function add_to_send(send, tenant, messages, bytes)
  send.messages, send.bytes = send.messages + messages, send.bytes + bytes
  if tenant ~= '' then
    send.tenants, send.by_name = send.tenants or {}, send.by_name or {}
    local part = send.by_name[tenant]
    if not part then
      part = { name = tenant, messages = 0, bytes = 0 }
      send.tenants[#send.tenants + 1], send.by_name[tenant] = part, part
    end
    part.messages, part.bytes = part.messages + messages, part.bytes + bytes
  end
end

-- Gives the queue its new messages as `incoming` and `repeats`, and as `send` what admission has to
-- judge.
local function gather(q, share, skipped)
  -- A replay is the remedy for too many dead letters.
  local send = { messages = 0, bytes = 0, maxmemory = share.maxmemory, ignores_dead = args.relayed }
  q.incoming, q.repeats = {}, {}
  for i = skipped + 1, skipped + share.messages do
    local message = args.messages[i]
    if is_new(q, message) and not (message.flow and is_repeat(q, message)) then
      q.incoming[#q.incoming + 1] = message
      if not EXEMPT[message.admission] then
        local counts = message.due <= now or limits_of(q).count_scheduled ~= false
        send.first = send.first or message
        add_to_send(send, message.flow and message.flow.tenant or '', counts and 1 or 0,
          #message.stored)
      end
    end
  end
  for _, later in ipairs(args.later) do
    if later.queue == q.position then
      add_to_send(send, later.tenant, later.messages, later.bytes)
    end
  end
  if send.first then
    q.send, send.admission, send.first_bytes = send, send.first.admission, #send.first.stored
  end
end
