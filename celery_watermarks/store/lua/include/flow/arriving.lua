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
    tenant = tenant ~= '' and tenant or nil, size = #message.stored,
    credit = tenant ~= '' and message.credit or nil, due = message.due > now and message.due or nil,
    gates = keys.gates, line = keys.line and lane_name(keys.line, rank),
    order = keys.order, unique = keys.unique,
  }
end

local function enter(q, id, entry, keys)
  add_entry(q, id, entry)
  if entry.gates then
    for digest, numbers in pairs(keys.numbers) do
      if redis.call('HSETNX', q.keys.throttles, 'numbers:' .. digest, numbers) == 1 then
        q.numbers[digest] = nil
      end
    end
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

-- It changes nothing.
local function would_block(q, message)
  local entry = new_entry(message)
  return q.paused_tasks and pause_on(q, message.stored) or entry.order and head_of_order(q, entry)
    or entry.line and (window_left(q, entry) <= 0 or closed_throttle(q, entry, true))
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

-- A repeat as it is stored in the place of the first: with that one's task id, and with no later ETA,
-- for which a worker would hold it. The ETA is the first of its name in transport/codec.py's head.
local function in_place_of(entry, task_id, repeated)
  local envelope = string.sub(repeated.stored, 2 + #task_id_of(repeated.stored))
  if repeated.due > (entry.due or 0) then
    envelope = string.gsub(envelope, '^([^\n]-[{,]"eta":)"[^"]*"', '%1null', 1)
  end
  return string.char(#task_id) .. task_id .. envelope
end

-- Gives the message `id` the content of a repeat. It keeps its task's id, its time and its place.
local function merge(q, id, task_id, repeated)
  local entry, keys = edit(q, 'e' .. id), keys_of(repeated)
  local stored = in_place_of(entry, task_id, repeated)
  redis.call('HSET', q.keys.messages, id, stored)
  resize(q, 0, #stored - entry.size)
  q.arriving[id] = stored
  local due = keys.debounce and entry.latest and math.min(now + keys.debounce, entry.latest) or 0
  local is_put_off = due > math.max(entry.due or 0, now)
  entry.due = is_put_off and due or entry.due

  -- Other arguments may give other keys, and it must then be held to those.
  local rekeyed = new_entry(repeated, entry.place, entry.exempt)
  if rekeyed.order ~= entry.order or rekeyed.line ~= entry.line then
    rekeyed.size, rekeyed.credit, rekeyed.due, rekeyed.latest = #stored, entry.credit, entry.due, entry.latest
    forget_entry(q, id, entry)
    enter(q, id, rekeyed, keys)
    return
  end
  if entry.tenant then
    charge_tenant(q, entry, -1)
    entry.size = #stored
    charge_tenant(q, entry, 1)
  end
  entry.size = #stored
  -- One that is behind another looks at its time when it comes to lead.
  if is_put_off and entry.stage ~= 'ordered' then
    withdraw(q, id, entry)
    advance(q, id, entry)
  end
end
