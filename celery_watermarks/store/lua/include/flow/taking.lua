-- The claim, for a queue in which some ready messages are under flow control, or a task is paused.
--include flow/stages flow/returning

local MOST_HELD_BACK_AT_ONCE = 250

-- The plain messages at the front of the ready set, read a page at a time.
local function plain_head(q, plain, most)
  if not plain.entries[plain.at] and plain.has_more then
    local last = plain.entries[plain.at - 1]
    plain.entries, plain.at = list_plain(q, most, last and last.place), 1
    plain.has_more = #plain.entries == most
  end
  return plain.entries[plain.at]
end

-- The next turn, and the message whose turn it is: its id, and its entry unless it is plain.
-- Plain messages take the turns of the tenant '', in order with that tenant's others.
local function next_ready(q, head)
  local rank = head and lane_of(head.place) * STEPS_PER_LANE
  if head then
    ensure_turn(q, lane_name(READY, rank), '')
  end
  while true do
    local turn = next_turn(q, READY)
    if not turn then
      return nil
    end
    local member = record(q, 'n' .. turn.line).waiting and members_under(q, turn.line, 1)[1]
    if turn.tenant == '' and turn.rank == rank
      and not (member and tick_in(member, turn.line) < head.place % LANE) then
      return turn, head.id
    elseif member then
      local id = id_in(member, turn.line)
      return turn, id, entry_of(q, id)
    end
    drop_turn(q, turn.lane, turn.tenant)
  end
end

local function hold_back(q, gate, id, entry, plain_entry, size)
  if entry then
    leave_rotation(q, READY, id, entry)
  else
    local place = plain_entry.place
    entry = {
      rank = lane_of(place) * STEPS_PER_LANE, place = place, exempt = plain_entry.exempt, size = size,
    }
    add_entry(q, id, entry)
  end
  wait_at(q, gate, id, entry, true)
end

local function start(q, id, entry, is_forced)
  for _, gate in ipairs(not is_forced and entry.gates or {}) do
    spend_start(q, gate, entry)
  end
  entry.delivered, entry.misses = true, nil
  free_unique_key(q, id, entry)
  withdraw(q, id, entry, 'leased')
end

-- Offers messages to a `claim`, as include/ready.lua describes it, and returns as `take_ready` does.
local function take_turns(q, claim)
  local plain, gone, held_back = { entries = {}, at = 1, has_more = true }, {}, 0
  local following, needs_idle
  q.took_turns = true
  while true do
    local head = plain_head(q, plain, claim.most + 1)
    local turn, id, entry = next_ready(q, head)
    following = turn and (turn.rank == 0 or not q.paused) and turn.rank / STEPS_PER_LANE or nil
    if not following or following > claim.last_lane or claim.is_full
      or held_back == MOST_HELD_BACK_AT_ONCE then
      break
    end
    local message = redis.call('HGET', q.keys.messages, id)
    local delivery = redis.call('HGET', q.keys.deliveries, id)
    q.arriving[id] = message
    local gate = message and not claim.is_forced and closed_gate(q, id, entry or head)
    -- A revoke cannot find a message that is not yet blocked, so it must not be blocked after one.
    local is_revoked = gate and claim.is_revoked(message)
    if not message then
      claim.lost = claim.lost + 1
      forget(q, { id })
    elseif gate and not is_revoked then
      held_back = held_back + 1
      hold_back(q, gate, id, entry, head, #message)
    elseif is_revoked and entry then
      hurry_revoked(q, id, entry)
    elseif entry and entry.gates and claim.count >= claim.idle then
      needs_idle = true
      break
    elseif claim.accept(id, entry or head, message, delivery) then
      pass_turn(q, turn)
      if entry then
        start(q, id, entry, claim.is_forced)
      end
    else
      break
    end
    if not entry then
      gone[#gone + 1], plain.at = id, plain.at + 1
    end
  end
  if gone[1] then
    remove_plain(q, gone)
  end
  return following, needs_idle
end
