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
--include flow/records flow/lines

local READY = 'R'
local STEP = 10000
local RANK_DIGITS, TIME_DIGITS = 4, 19

local function lane_name(rotation, rank)
  return rotation .. string.format('%04d', rank)
end

local function line_name(lane, tenant)
  return 'w' .. lane .. string.format('%03d', #tenant) .. tenant
end

local function weight_of(q, tenant)
  local weights = limits_of(q).tenant_weights
  return weights and weights[tenant] or 1
end

-- Of two turns at one time, the one that was given out first goes first.
local function turn_at(q, time)
  return string.format('%019.0f%015d', time, next_tick(q))
end

local function step_of(q, tenant)
  return math.floor(STEP / weight_of(q, tenant))
end

-- Gives a tenant a turn, unless it has one. It is the next turn if the tenant `is_owed` one.
local function ensure_turn(q, lane, tenant, is_owed)
  local field = 'n' .. line_name(lane, tenant)
  if not record(q, field).turn then
    local own, shared = edit(q, field), edit(q, 'c' .. lane)
    own.turn = turn_at(q, (shared.clock or 0) + (is_owed and 0 or step_of(q, tenant)))
    add_to(shared, 'turns', 1)
    redis.call('ZADD', q.keys.lines, '0', 't' .. lane .. own.turn .. tenant)
  end
end

local function drop_turn(q, lane, tenant)
  local own, shared = edit(q, 'n' .. line_name(lane, tenant)), edit(q, 'c' .. lane)
  redis.call('ZREM', q.keys.lines, 't' .. lane .. own.turn .. tenant)
  own.turn = nil
  add_to(shared, 'turns', -1)
  shared.clock = shared.turns and shared.clock
end

local function join_rotation(q, rotation, id, entry, is_owed)
  local lane, tenant, tick = lane_name(rotation, entry.rank), entry.tenant or '', entry.place % LANE
  local line = line_name(lane, tenant)
  redis.call('ZADD', q.keys.lines, '0', member_of(line, tick, id))
  add_to(edit(q, 'n' .. line), 'waiting', 1)
  add_to(edit(q, 'c' .. lane), 'waiting', 1)
  ensure_turn(q, lane, tenant, is_owed)
end

local function leave_rotation(q, rotation, id, entry)
  local lane, tenant = lane_name(rotation, entry.rank), entry.tenant or ''
  local line = line_name(lane, tenant)
  local own = edit(q, 'n' .. line)
  redis.call('ZREM', q.keys.lines, member_of(line, entry.place % LANE, id))
  add_to(own, 'waiting', -1)
  add_to(edit(q, 'c' .. lane), 'waiting', -1)
  if not own.waiting then
    drop_turn(q, lane, tenant)
  end
end

local function read_turn(rotation, member)
  local at = 1 + #rotation + RANK_DIGITS
  local lane, tenant = string.sub(member, 2, at), string.sub(member, at + TIME_DIGITS + 16)
  return {
    member = member, lane = lane, tenant = tenant, line = line_name(lane, tenant),
    rank = string.sub(lane, -RANK_DIGITS) + 0,
    time = string.sub(member, at + 1, at + TIME_DIGITS) + 0,
  }
end

local function next_turn(q, rotation)
  local member = members_under(q, 't' .. rotation, 1)[1]
  return member and read_turn(rotation, member)
end

-- Uses a turn up.
local function pass_turn(q, turn)
  local own = edit(q, 'n' .. turn.line)
  edit(q, 'c' .. turn.lane).clock = turn.time
  own.turn = turn_at(q, turn.time + step_of(q, turn.tenant))
  redis.call('ZREM', q.keys.lines, turn.member)
  redis.call('ZADD', q.keys.lines, '0', 't' .. turn.lane .. own.turn .. turn.tenant)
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
