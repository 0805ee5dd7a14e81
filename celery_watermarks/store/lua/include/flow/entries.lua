-- The entry of a message that is under flow control. What does not apply to it is left out.
--
--   `stage`       where it is: see below
--   `rank`, `place`, `exempt`  its lane as a whole number, and the rest as in include/ready.lua
--   `tenant`, `size`, `credit`  see tenants.lua. A unique key needs the size too.
--   `gates`, `line`  its throttles' gates, and the digest of all that it shares with others in a
--     line
--   `gate`        the gate at which it waits
--   `order`       the digest of its ordering key. It `leads` that key, or has a `position` behind.
--   `unique`      the digest of its unique key, until it is claimed
--   `due`, `latest`  when it is due, and the latest to which a debounce may put that off
--   `ready_at`    when it became ready, unless that was when it was sent
--   `task_id`     once it can be found by that
--   `misses`      how often it has got past one gate, and found another closed
--   `keyed_late`  the digest of its task's name, if a worker had to add its keys
--   `delivered`   it has been claimed before. `has_delivery` says that it may have one anyway.
--   `revoked`     nothing may hold it back, since a worker only has to discard it
--
-- A message goes through the stages in this order, and skips those that do not concern it:
--   'scheduled'  not yet due, in the sorted set `flow_scheduled`
--   'ordered'    behind another with its ordering key
--   'lined'      behind others with the same throttles, which are enough to keep those busy
--   'gated'      at a gate that is closed
--   'ready'
--   'leased'
-- The three in the middle are *blocked*.
--include flow/records flow/tenants flow/throttling

local function entry_of(q, id)
  local entry = record(q, 'e' .. id)
  return entry.rank and entry or nil
end

local function message_of(q, id)
  return q.arriving[id] or redis.call('HGET', q.keys.messages, id) or ''
end

-- Lets a revoke find the message.
local function index_by_task(q, id, entry)
  if not entry.task_id then
    entry.task_id = task_id_of(message_of(q, id))
    replace(q, 'k' .. entry.task_id, { id = id })
  end
end

local function count_at_gates(q, entry, name, sign)
  for i = 1, entry.gates and #entry.gates or 0 do
    add_to(edit_gate(q, entry.gates[i]), name, sign)
  end
end

local function count_stage(q, entry, sign)
  local stage, totals = entry.stage, q.flow
  if stage == 'ready' then
    totals.ready = totals.ready + sign
    count_at_gates(q, entry, 'ready', sign)
  elseif stage == 'leased' then
    -- The lease is the slot, so whatever ends the one frees the other.
    count_at_gates(q, entry, 'running', sign)
  elseif stage == 'scheduled' then
    if entry.tenant then
      add_to(edit(q, 'h' .. entry.tenant), 'scheduled', sign)
    end
  elseif stage then
    totals.blocked = totals.blocked + sign
    if entry.tenant then
      add_to(edit(q, 'h' .. entry.tenant), 'blocked', sign)
    end
    if entry.keyed_late then
      add_to(edit(q, 'a' .. entry.keyed_late), 'blocked', sign)
    end
    if stage == 'gated' then
      add_to(edit_gate(q, entry.gate), 'waiting', sign)
    end
  end
  if entry.line and (stage == 'ready' or stage == 'gated') then
    add_to(edit(q, 'l' .. entry.line), 'out', sign)
  end
end

-- The one place where a stage changes, and with it every count. With no stage it is between two.
local function set_stage(q, id, entry, stage, gate)
  count_stage(q, entry, -1)
  entry.stage, entry.gate, q.edited['e' .. id] = stage, gate, true
  count_stage(q, entry, 1)
  if stage and stage ~= 'ready' and stage ~= 'leased' then
    index_by_task(q, id, entry)
  end
end

-- Gives a stored message its entry. The caller then sends it on its way.
local function add_entry(q, id, entry)
  replace(q, 'e' .. id, entry)
  q.flow.held = q.flow.held + 1
  if entry.tenant then
    charge_tenant(q, entry, 1)
  end
end
