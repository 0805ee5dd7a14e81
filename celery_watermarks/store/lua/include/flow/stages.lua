-- Moves messages from stage to stage (see entries.lua).
--
-- Only as many of a throttled line are `out`, ready or at a gate, as could start together. So a
-- gate that opens or closes moves a few messages, however many are behind them.
--include flow/entries flow/turns

local MOST_LET_OUT_AT_ONCE = 100

local function head_of_order(q, entry)
  local id = record(q, 'o' .. entry.order).id
  return id and entry_of(q, id)
end

local function closed_gate(q, id, entry, is_newcomer)
  return not entry.revoked and (q.paused_tasks and pause_on(q, message_of(q, id))
    or entry.gates and throttling().closed_throttle(q, id, entry, is_newcomer))
end

-- One that `is_turned_back` had its turn, and found this gate closed. Its tenant is owed the next.
local function wait_at(q, gate, id, entry, is_turned_back)
  set_stage(q, id, entry, 'gated', gate)
  join_rotation(q, gate, id, entry, is_turned_back)
end

local function become_ready(q, id, entry)
  entry.ready_at = now > sent_at(entry.place) and now or nil
  set_stage(q, id, entry, 'ready')
  join_rotation(q, READY, id, entry)
  wake(q, entry.rank / STEPS_PER_LANE)
end

local function go_out(q, id, entry, is_newcomer)
  local gate = closed_gate(q, id, entry, is_newcomer)
  if gate then
    wait_at(q, gate, id, entry)
  else
    become_ready(q, id, entry)
  end
end

local function window_left(q, entry)
  return throttling().window_of(q, entry) - (record(q, 'l' .. entry.line).out or 0)
end

-- Lets out the next messages of an entry's throttled line.
local function refill_window(q, entry)
  local line, left = 'l' .. entry.line, math.min(window_left(q, entry), MOST_LET_OUT_AT_ONCE)
  for _, member in ipairs(left > 0 and front_of(q, line, left) or {}) do
    local id = id_in(member, line)
    set_member(q, line, member, false)
    go_out(q, id, entry_of(q, id), true)
  end
end

-- For a message that is no longer out.
local function leave_window(q, id, entry)
  throttling().end_reservations(q, id, entry)
  refill_window(q, entry)
end

-- Returns whether the message has to wait behind another with its ordering key.
local function join_order(q, id, entry)
  local head = head_of_order(q, entry)
  index_by_task(q, id, entry)
  -- A retry is a new message of the task that is running. It takes its place now, and waits there.
  local continues = head and head.delivered and head.task_id == entry.task_id and head.task_id ~= ''
  if not continues and (entry.due or 0) > now then
    return false
  elseif not head then
    entry.leads = true
    replace(q, 'o' .. entry.order, { id = id })
    return false
  end
  entry.position = continues and 0 or math.max(entry.place % LANE, (entry.due or 0) * TICKS_PER_MS)
  set_stage(q, id, entry, 'ordered')
  set_in_line(q, 'o' .. entry.order, entry.position, id, true)
  return true
end

-- Takes a message that is between stages as far as it may go.
local function advance(q, id, entry)
  if entry.order and not entry.leads and join_order(q, id, entry) then
    return
  elseif (entry.due or 0) > now then
    set_stage(q, id, entry, 'scheduled')
    redis.call('ZADD', q.keys.flow_scheduled, digits(entry.due), id)
    remind(q, entry.due)
  elseif entry.line and not entry.delivered then
    set_stage(q, id, entry, 'lined')
    set_in_line(q, 'l' .. entry.line, entry.place % LANE, id, true)
    refill_window(q, entry)
  else
    go_out(q, id, entry, true)
  end
end

-- Takes a message out of its stage. It keeps its ordering key.
local function withdraw(q, id, entry)
  local stage = entry.stage
  if stage == 'ready' or stage == 'gated' then
    leave_rotation(q, entry.gate or READY, id, entry)
  elseif stage == 'lined' then
    set_in_line(q, 'l' .. entry.line, entry.place % LANE, id, false)
  elseif stage == 'ordered' then
    set_in_line(q, 'o' .. entry.order, entry.position, id, false)
    entry.position = nil
  elseif stage == 'scheduled' then
    redis.call('ZREM', q.keys.flow_scheduled, id)
  end
  set_stage(q, id, entry)
  if entry.line and (stage == 'ready' or stage == 'gated') then
    leave_window(q, id, entry)
  end
end

-- Lets the next message with an entry's ordering key go.
local function pass_lead(q, entry)
  local line = 'o' .. entry.order
  local id = first_in(q, line)
  replace(q, line, { id = id })
  if id then
    local successor = entry_of(q, id)
    withdraw(q, id, successor)
    successor.leads = true
    advance(q, id, successor)
  end
end

local function free_unique_key(q, id, entry)
  if record(q, 'u' .. entry.unique).id == id then
    replace(q, 'u' .. entry.unique, {})
  end
  entry.unique, entry.latest = nil, nil
end

-- For a message that leaves the queue, or is about to get another entry.
local function forget_entry(q, id, entry)
  if entry.stage then
    withdraw(q, id, entry)
  end
  if entry.unique then
    free_unique_key(q, id, entry)
  end
  replace(q, 'e' .. id, {})
  q.flow.held = q.flow.held - 1
  if entry.tenant then
    charge_tenant(q, entry, -1)
  end
  if entry.task_id and record(q, 'k' .. entry.task_id).id == id then
    replace(q, 'k' .. entry.task_id, {})
  end
  if entry.leads then
    pass_lead(q, entry)
  end
end
