-- Brings new messages under flow control. A `message` is as in include/enqueue.lua, and its `flow`
-- has a `tenant`, and as `keys` the JSON that store/flows.py writes, or ''.
--include flow/stages

-- A debounce holds a message for this many times its delay at most.
local LONGEST_DEBOUNCE = 10

local function keys_of(message)
  local flow = message.flow
  if flow and not flow.decoded then
    flow.decoded = flow.keys ~= '' and cjson.decode(flow.keys) or {}
  end
  return flow and flow.decoded or {}
end

local function new_entry(message, place, exempt)
  local keys, tenant = keys_of(message), message.flow and message.flow.tenant
  local rank = message.lane * STEPS_PER_LANE
  return {
    rank = rank, place = place, exempt = exempt or nil,
    tenant = tenant ~= '' and tenant or nil,
    size = (tenant ~= '' or keys.unique) and #message.stored or nil,
    credit = tenant ~= '' and message.credit or nil, due = message.due > now and message.due or nil,
    gates = keys.gates, line = keys.line and lane_name(keys.line, rank),
    order = keys.order, unique = keys.unique, keyed_late = message.keyed_late,
    has_delivery = message.has_delivery,
  }
end

-- A sender's numbers hold for a throttle that the queue does not have yet.
local function store_numbers(q, keys)
  for digest, numbers in pairs(keys.numbers or {}) do
    if redis.call('HSETNX', q.keys.throttles, 'numbers:' .. digest, numbers) == 1 then
      q.numbers[digest] = nil
    end
  end
end

local function enter(q, id, entry, keys)
  add_entry(q, id, entry)
  store_numbers(q, keys)
  if entry.gates or entry.unique then
    index_by_task(q, id, entry)
  end
  if entry.unique then
    replace(q, 'u' .. entry.unique, { id = id })
  end
  -- One whose time has come must not lose its place in the order for want of a claim.
  if entry.order and now >= q.due_at and not q.has_promoted then
    q.has_promoted = true
    for _, due in ipairs(due_by(q.keys.flow_scheduled, now)) do
      local waiting = entry_of(q, due)
      withdraw(q, due, waiting)
      advance(q, due, waiting)
    end
  end
  advance(q, id, entry)
end

local function admit(q, message, place, exempt)
  local keys, entry = keys_of(message), new_entry(message, place, exempt)
  q.arriving[message.id] = message.stored
  if keys.debounce then
    entry.due = math.max(message.due, now + keys.debounce)
    entry.latest = math.max(entry.due, now + LONGEST_DEBOUNCE * keys.debounce)
  end
  enter(q, message.id, entry, keys)
end

-- What would block a new message: 'pause', 'keys' or nothing. It changes nothing.
local function would_block(q, message)
  local entry = new_entry(message)
  if q.paused_tasks and pause_on(q, message.stored) then
    return 'pause'
  elseif not (entry.order or entry.line) then
    -- Its sender may lack the task's code, as others' did whose messages are blocked now.
    return record(q, 'a' .. (task_digest_of(message.stored) or '')).blocked and 'keys'
  end
  return (entry.order and head_of_order(q, entry)
    or entry.line and (window_left(q, entry) <= 0
      or throttling().closed_throttle(q, nil, entry, true))) and 'keys'
end

local function unique_key_of(message)
  return keys_of(message).unique
end

-- The id and the task's id of the unclaimed message that has a unique key, or nothing.
local function holder_of(q, unique)
  local id = record(q, 'u' .. unique).id
  local stored = id and redis.call('HGET', q.keys.messages, id)
  if stored then
    return id, task_id_of(stored)
  end
end

-- A repeat as it is stored in the place of the first: with that one's task id, and with no later
-- ETA, for which a worker would hold it. The ETA is the first of its name in transport/codec.py's
-- head.
local function in_place_of(entry, task_id, repeated)
  local envelope = string.sub(repeated.stored, 2 + #task_id_of(repeated.stored))
  if repeated.due > (entry.due or 0) then
    envelope = string.gsub(envelope, '^([^\n]-[{,]"eta":)"[^"]*"', '%1null', 1)
  end
  return string.char(#task_id) .. task_id .. envelope
end

-- Gives the message `id` the content of a repeat. It keeps its task's id, its time and its place.
local function merge(q, id, task_id, repeated, is_exempt)
  local entry, keys = edit(q, 'e' .. id), keys_of(repeated)
  local stored = in_place_of(entry, task_id, repeated)
  redis.call('HSET', q.keys.messages, id, stored)
  resize(q, 0, #stored - entry.size)
  q.arriving[id] = stored
  local due = keys.debounce and entry.latest and math.min(now + keys.debounce, entry.latest) or 0
  local is_put_off = due > math.max(entry.due or 0, now)

  -- It is now as safe from `drop-head` as the repeat would have been, and what it has grown by was
  -- not judged by the hard marks.
  local merged = new_entry(repeated, entry.place, entry.exempt or is_exempt)
  merged.size, merged.due, merged.latest = #stored, is_put_off and due or entry.due, entry.latest
  merged.credit = merged.tenant and (entry.credit or #stored > entry.size and 'overdrawn' or nil)
  -- Other arguments may give other keys, and it must then be held to those.
  if merged.order ~= entry.order then
    forget_entry(q, id, entry)
    enter(q, id, merged, keys)
    return
  end
  -- One that is behind another looks at its time and its throttles when it comes to lead.
  local moves = (is_put_off or merged.line ~= entry.line) and entry.stage ~= 'ordered'
  if moves then
    withdraw(q, id, entry)
  end
  if entry.tenant then
    charge_tenant(q, entry, -1)
    charge_tenant(q, merged, 1)
  end
  if merged.line ~= entry.line then
    store_numbers(q, keys)
    entry.rank, entry.gates, entry.line = merged.rank, merged.gates, merged.line
  end
  entry.size, entry.due, entry.credit, entry.exempt = merged.size, merged.due, merged.credit,
    merged.exempt
  if moves then
    advance(q, id, entry)
  end
end
