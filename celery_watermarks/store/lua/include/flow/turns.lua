-- A rotation serves its lanes in order, and within a lane goes round the tenants by weight. The
-- ready messages are one rotation, and those that wait at a gate another.
--
-- Each tenant with messages in a lane has a line, and a *turn*: a virtual time, which moves on by a
-- step over its weight whenever it is served. The earliest turn is next. A newcomer starts one step
-- behind the last turn that was served, so it waits for one round at most, and gains nothing by
-- having been away. Messages without a tenant are those of the tenant ''.
--
-- A `rank` is a lane as a whole number. The record `c<lane>` has the lane's `clock`, and counts its
-- `turns` and the messages `waiting`. `n<line>` has the line's `turn`, and its own `waiting`.
--
-- `q.upcoming` is what a claim has read ahead of the ready rotation (see taking.lua). Any change
-- but serving the next turn discards it.
--include flow/records flow/lines

local STEP = 10000
local RANK_DIGITS, TIME_DIGITS = 4, 19

local function weight_of(q, tenant)
  -- Most queues have no weights, and decoding their limits would cost as much as a few commands.
  local weights = string.find(q.stored_limits or '', 'tenant_weights', 1, true)
    and limits_of(q).tenant_weights
  return weights and weights[tenant] or 1
end

-- Of two turns at one time, the one that was given out first goes first.
local function turn_at(q, time, tick)
  return string.format('%019d%015d', time, tick or next_tick(q))
end

local function step_of(q, tenant)
  return math.floor(STEP / weight_of(q, tenant))
end

-- Gives a tenant's line a turn, unless it has one. It is the next turn if the tenant `is_owed` one.
-- Plain messages get theirs only at a claim, so they give the `tick` since which they have waited.
local function ensure_turn(q, lane, line, tenant, is_owed, tick)
  local field = 'n' .. line
  if not record(q, field).turn then
    local own, shared = edit(q, field), edit(q, 'c' .. lane)
    own.turn = turn_at(q, (shared.clock or 0) + (is_owed and 0 or step_of(q, tenant)), tick)
    add_to(shared, 'turns', 1)
    set_member(q, 't', 't' .. lane .. own.turn .. tenant, true)
    q.upcoming = nil
  end
end

local function drop_turn(q, lane, line, tenant)
  local own, shared = edit(q, 'n' .. line), edit(q, 'c' .. lane)
  set_member(q, 't', 't' .. lane .. own.turn .. tenant, false)
  own.turn = nil
  add_to(shared, 'turns', -1)
  shared.clock = shared.turns and shared.clock
end

local function join_rotation(q, rotation, id, entry, is_owed)
  local lane, tenant = lane_name(rotation, entry.rank), entry.tenant or ''
  local line = line_name(lane, tenant)
  set_in_line(q, line, entry.place % LANE, id, true)
  add_to(edit(q, 'n' .. line), 'waiting', 1)
  add_to(edit(q, 'c' .. lane), 'waiting', 1)
  ensure_turn(q, lane, line, tenant, is_owed)
  q.upcoming = nil
end

local function leave_rotation(q, rotation, id, entry)
  local lane, tenant = lane_name(rotation, entry.rank), entry.tenant or ''
  local line = line_name(lane, tenant)
  local own = edit(q, 'n' .. line)
  set_in_line(q, line, entry.place % LANE, id, false)
  add_to(own, 'waiting', -1)
  add_to(edit(q, 'c' .. lane), 'waiting', -1)
  if not own.waiting then
    drop_turn(q, lane, line, tenant)
  end
  q.upcoming = nil
end

local function read_turn(rotation, member)
  local at = 1 + #rotation + RANK_DIGITS
  local lane, tenant = string.sub(member, 2, at), string.sub(member, at + TIME_DIGITS + 16)
  return {
    member = member, lane = lane, tenant = tenant, line = line_name(lane, tenant),
    rank = string.sub(lane, -RANK_DIGITS) + 0,
    time = string.sub(member, at + 1, at + TIME_DIGITS) + 0, front = false, own = false, served = 0,
  }
end

-- Where a turn that has just been given out belongs in a list of turns that are in order.
local function place_among(turns, turn)
  local at = #turns + 1
  while at > 1 and (turns[at - 1].rank > turn.rank or turns[at - 1].time > turn.time) do
    at = at - 1
  end
  return at
end

local function next_turn(q, rotation)
  local member = members_under(q, 't' .. rotation, 1)[1]
  return member and read_turn(rotation, member)
end

-- Uses a turn up, on the first `member` of its line or else on a plain message. Returns whether the
-- tenant has a next turn, which `turn` then describes.
local function serve(q, turn, member)
  local own, shared = edit(q, 'n' .. turn.line), edit(q, 'c' .. turn.lane)
  shared.clock = turn.time
  if member then
    set_member(q, turn.line, member, false)
    add_to(own, 'waiting', -1)
    add_to(shared, 'waiting', -1)
    if not own.waiting then
      drop_turn(q, turn.lane, turn.line, turn.tenant)
      return false
    end
  end
  set_member(q, 't', turn.member, false)
  turn.time = turn.time + step_of(q, turn.tenant)
  own.turn = turn_at(q, turn.time)
  turn.member = 't' .. turn.lane .. own.turn .. turn.tenant
  set_member(q, 't', turn.member, true)
  return true
end

-- The first turn of each lane that has ready messages, up to a rank.
local function ready_lanes(q, last_rank)
  local turns, turn = {}, next_turn(q, READY)
  while turn and turn.rank <= last_rank do
    turns[#turns + 1] = turn
    local member = members_under(q, 't' .. READY, 1, 't' .. turn.lane .. '\255')[1]
    turn = member and read_turn(READY, member)
  end
  return turns
end
