-- The ready set: the messages that wait for a worker, in the order in which claims take them.
-- Plain ones are kept by include/plain_ready.lua, and the others by flow control.
--
-- Other files describe a message by an *entry*: a table with its `place`, and whether it is
-- `exempt` from `drop-head`. A delivery is an entry too. They may keep a place and hand it back,
-- but must ask include/plain_ready.lua what it means.
--include plain_ready flow_control

-- For a message that has been leased or scheduled. One under flow control may be blocked instead.
local function return_to_ready(q, id, entry)
  if not (q.flow and flow_control(q).resume(q, id, nil, entry.exempt)) then
    add_plain(q, id, entry)
  end
end

-- The place of a message that has only been ready or blocked.
local function ready_place(q, id)
  return plain_place(q, id) or q.flow and flow_control(q).place_of(q, id)
end

local function count_ready(q)
  return count_plain_before(q, LAST_LANE + 1) + (q.flow and q.flow.ready or 0)
end

-- How many ready messages would be claimed before a new one of a tenant, or of ''.
local function count_ahead(q, lane, tenant)
  local up_to = count_plain_before(q, math.floor(lane) + 1)
  if tenant == '' and not q.flow then
    return up_to
  end
  local before = count_plain_before(q, lane)
  return before + flow_control(q).turns_ahead(q, lane * STEPS_PER_LANE, tenant, up_to - before)
end

-- Takes plain messages from the front, which costs less than asking whose turn it is. Returns as
-- `take_ready` does, and whether it stopped at one whose task is paused.
local function take_plain(q, claim)
  local open_until = q.paused and LANE or math.huge
  local wanted_until = math.min((math.floor(claim.last_lane) + 1) * LANE, open_until)
  local entries, ids = list_plain(q, claim.most + 1), new_list()
  for i = 1, math.min(claim.most, #entries) do
    if entries[i].place < wanted_until then
      ids[i] = entries[i].id
    end
  end

  local taken, meets_pause = 0, false
  local messages, deliveries
  if ids[1] then
    messages, deliveries = claim.read(ids)
  end
  for i = 1, #ids do
    meets_pause = q.paused_tasks and messages[i] and pause_on(q, messages[i])
    if not messages[i] then
      claim.lost = claim.lost + 1
    elseif meets_pause or not claim.accept(ids[i], entries[i], messages[i], deliveries[i]) then
      break
    end
    taken = i
  end
  remove_first_plain(q, entries, taken)
  local following = entries[taken + 1]
  return following and following.place < open_until and lane_of(following.place) or nil, meets_pause
end

-- Offers a claim the next messages, and those that it accepts leave the set. A paused queue gives
-- out control messages only. The `claim` has:
--   `most`, `last_lane`  how many it wants, and from where
--   `idle`         how many its consumer can start at once. Only those may be throttled ones.
--   `is_forced`    it takes blocked messages too
--   `read(ids)`    gives their messages, and their packed deliveries
--   `accept(id, entry, message, delivery)`  true if it takes it. It keeps `count` and `is_full`.
--   `is_revoked(message)`, and `lost`, to count ids that have no message
-- Returns the lane of the next message that could be claimed, or nothing; and whether that one
-- waits for an idle consumer.
local function take_ready(q, claim)
  if q.flow and claim.is_forced then
    flow_control(q).force_gates(q, claim.most - q.flow.ready)
  elseif q.flow and (q.gates and q.gates[1] or now >= q.flow.opens_at) then
    flow_control(q).open_gates(q)
  end
  local following, needs_idle, needs_turns = nil, false, q.flow and q.flow.ready > 0
  if not needs_turns then
    following, needs_turns = take_plain(q, claim)
  elseif may_go_short(q) and not (q.paused or q.paused_tasks or claim.is_full or has_plain(q)) then
    --include flow/short_take
    local has_taken, lane = take_short(q, claim)
    following, needs_turns = lane, not has_taken
  end
  if needs_turns then
    following, needs_idle = flow_control(q).take_turns(q, claim)
  end
  if following then
    set(q, 'front', following > 0 and following or 1)
  else
    set(q, 'awake', false)
  end
  return following, needs_idle
end
