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

-- The next turn among the ready messages. It reads ahead, as far as `most` messages could reach.
local function upcoming_turn(q, most)
  if not (q.upcoming and q.upcoming[1]) then
    local members, fields = members_under(q, 't' .. READY, most + 1), new_list()
    q.upcoming = { has_more = #members > most }
    for i = 1, #members do
      q.upcoming[i] = read_turn(READY, members[i])
      fields[i] = 'n' .. q.upcoming[i].line
    end
    if members[1] then
      fields[#fields + 1] = 'c' .. q.upcoming[1].lane
      preload(q, fields)
    end
  end
  return q.upcoming[1]
end

-- Serves the next turn, and moves it to its new place among those that have been read.
local function serve_upcoming(q, member)
  local upcoming = q.upcoming
  local turn = table.remove(upcoming, 1)
  if member then
    table.remove(turn.front, 1)
  end
  if serve(q, turn, member) then
    local at = place_among(upcoming, turn)
    if at <= #upcoming or not upcoming.has_more then
      table.insert(upcoming, at, turn)
    end
  end
end

-- The first member of a turn's line, or nothing.
local function first_of(q, turn, most)
  if not (turn.front and turn.front[1]) and record(q, 'n' .. turn.line).waiting then
    turn.front = front_of(q, turn.line, math.ceil(most / #q.upcoming))
  end
  return turn.front and turn.front[1]
end

-- The next turn, and the member of its line that is next, unless that is the plain message `head`.
-- Plain messages take the turns of the tenant '', in order with that tenant's others.
local function next_ready(q, head, most)
  local rank = head and lane_of(head.place) * STEPS_PER_LANE
  if head then
    local lane = lane_name(READY, rank)
    ensure_turn(q, lane, line_name(lane, ''), '', false, head.place % LANE)
  end
  while true do
    local turn = upcoming_turn(q, most)
    -- A claim that is full wants only the lane.
    if not turn or most == 0 and turn.tenant ~= '' then
      return turn
    end
    local member = first_of(q, turn, math.max(most, 1))
    if turn.tenant == '' and turn.rank == rank
      and not (member and tick_in(member, turn.line) < head.place % LANE) then
      return turn
    elseif member then
      return turn, member
    end
    drop_turn(q, turn.lane, turn.line, turn.tenant)
    table.remove(q.upcoming, 1)
  end
end

local function hold_back(q, gate, id, entry, plain_entry, size)
  if entry then
    leave_rotation(q, READY, id, entry)
  else
    local place = plain_entry.place
    entry = {
      rank = lane_of(place) * STEPS_PER_LANE, place = place, exempt = plain_entry.exempt,
      size = size, has_delivery = true,
    }
    add_entry(q, id, entry)
  end
  wait_at(q, gate, id, entry, true)
end

local function start(q, id, entry, is_forced)
  for i = 1, not is_forced and entry.gates and #entry.gates or 0 do
    throttling().spend_start(q, entry.gates[i], entry)
  end
  entry.delivered, entry.misses, entry.ready_at = true, nil, nil
  if entry.unique then
    free_unique_key(q, id, entry)
  end
  set_stage(q, id, entry, 'leased')
  if entry.line then
    leave_window(q, id, entry)
  end
end

-- Offers messages to a `claim`, as include/ready.lua describes it, and returns as `take_ready`
-- does.
local function take_turns(q, claim)
  local plain, gone, held_back = { entries = {}, at = 1, has_more = true }, {}, 0
  local following, needs_idle
  q.took_turns = true
  while true do
    local head = plain_head(q, plain, claim.most + 1)
    local turn, member = next_ready(q, head, claim.is_full and 0 or claim.most - claim.count)
    following = turn and (turn.rank == 0 or not q.paused) and turn.rank / STEPS_PER_LANE or nil
    if not following or following > claim.last_lane or claim.is_full
      or held_back == MOST_HELD_BACK_AT_ONCE then
      break
    end
    local id = member and id_in(member, turn.line) or head.id
    local entry, message = member and entry_of(q, id), redis.call('HGET', q.keys.messages, id)
    local delivery = (not entry or entry.delivered or entry.has_delivery)
      and redis.call('HGET', q.keys.deliveries, id)
    q.arriving[id] = q.paused_tasks and message or nil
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
      serve_upcoming(q, member)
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
