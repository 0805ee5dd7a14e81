-- The commonest claim under flow control: tenants' messages of one lane, which have never been
-- claimed and have no throttle or unique key. It plans the whole claim from the lines' counts, and
-- so reads and writes each record once. It is a short twin of taking.lua, and
-- tests/store/test_short_claims.py holds the two alike.
--include flow/turns

-- The next turns, each with its line's packed record as `own`, and the record of the first one's
-- lane. Nothing if one of them, or the one after, is for the messages without a tenant.
local function read_turns(q, most)
  local members, turns, fields = read_members(q, 't' .. READY, most + 1), new_list(), new_list()
  for i = 1, #members do
    if #members[i] == 1 + #READY + RANK_DIGITS + TIME_DIGITS + TICK_DIGITS then
      return nil
    elseif i <= most then
      turns[i] = read_turn(READY, members[i])
      fields[i] = 'n' .. turns[i].line
    end
  end
  local packed = turns[1] and redis.call('HMGET', q.keys.flow, 'c' .. turns[1].lane, unpack(fields))
  for i = 1, #turns do
    turns[i].own = packed[i + 1]
  end
  return turns, packed and packed[1] and cmsgpack.unpack(packed[1])
end

-- Uses up to `most` turns, and returns one for each message, in order. Each says how often it was
-- `served`. Nothing if they would reach into another lane.
local function plan(q, turns, shared, most)
  local planned, rank = new_list(), turns[1].rank
  for n = 1, most do
    local turn = table.remove(turns, 1)
    if not turn then
      break
    elseif turn.rank ~= rank then
      return nil
    elseif turn.served == 0 then
      turn.own = cmsgpack.unpack(turn.own)
    end
    planned[n], shared.clock, turn.served = turn, turn.time, turn.served + 1
    turn.own.waiting = turn.own.waiting - 1
    if turn.own.waiting > 0 then
      turn.time = turn.time + step_of(q, turn.tenant)
      table.insert(turns, place_among(turns, turn), turn)
    else
      shared.turns = shared.turns - 1
    end
  end
  return planned
end

-- The planned messages' ids, members, entries and contents. Nothing if one is of another kind.
local function read_planned(q, planned)
  local ids, members, fields = new_list(), new_list(), new_list()
  for n = 1, #planned do
    local turn = planned[n]
    turn.front = turn.front or read_members(q, turn.line, turn.served)
    members[n] = table.remove(turn.front, 1)
    ids[n] = id_in(members[n], turn.line)
    fields[n] = 'e' .. ids[n]
  end
  local entries = redis.call('HMGET', q.keys.flow, unpack(fields))
  local messages = redis.call('HMGET', q.keys.messages, unpack(ids))
  for n = 1, #ids do
    local entry = cmsgpack.unpack(entries[n])
    if entry.gates or entry.unique or entry.delivered or entry.has_delivery or not messages[n] then
      return nil
    end
    entries[n] = entry
  end
  return ids, members, entries, messages
end

-- `gone` has the messages' members.
local function write_taken(q, planned, shared, ids, entries, gone)
  local written, deleted, added, w, a = new_list(), {}, new_list(), 0, 0
  for n = 1, #ids do
    local entry, turn = entries[n], planned[n]
    entry.stage, entry.delivered, entry.misses, entry.ready_at = 'leased', true, nil, nil
    written[w + 1], written[w + 2], w = 'e' .. ids[n], cmsgpack.pack(entry), w + 2
    -- A tenant gets its next turn where it was last served, which orders turns of equal time.
    turn.served = turn.served - 1
    if turn.served == 0 then
      local own = turn.own
      gone[#gone + 1] = turn.member
      if own.waiting > 0 then
        own.turn = turn_at(q, turn.time)
        added[a + 1], added[a + 2], a = '0', 't' .. turn.lane .. own.turn .. turn.tenant, a + 2
        written[w + 1], written[w + 2], w = 'n' .. turn.line, cmsgpack.pack(own), w + 2
      else
        deleted[#deleted + 1] = 'n' .. turn.line
      end
    end
  end
  if shared.turns > 0 then
    add_to(shared, 'waiting', -#ids)
    written[w + 1], written[w + 2] = 'c' .. planned[1].lane, cmsgpack.pack(shared)
  else
    deleted[#deleted + 1] = 'c' .. planned[1].lane
  end
  call_in_parts('HSET', q.keys.flow, written)
  call_in_parts('HDEL', q.keys.flow, deleted)
  call_in_parts('ZADD', q.keys.lines, added)
  call_in_parts('ZREM', q.keys.lines, gone)
end

-- Offers messages to a `claim`, as include/ready.lua describes it. Returns whether it has, and the
-- lane of the next one. Otherwise it has changed nothing.
local function take_short(q, claim)
  local turns, shared = read_turns(q, claim.most)
  local lane = shared and turns[1].rank / STEPS_PER_LANE
  local planned = lane and lane <= claim.last_lane and plan(q, turns, shared, claim.most)
  -- The lane must run out of turns just when the queue runs out of ready messages. Otherwise
  -- another lane is next, or plain messages have left a turn behind, and both are for taking.lua.
  if not planned or (shared.turns == 0) ~= (q.flow.ready == #planned) then
    return false
  end
  local ids, members, entries, messages = read_planned(q, planned)
  if not ids then
    return false
  end
  for n = 1, #ids do
    claim.accept(ids[n], entries[n], messages[n])
  end
  write_taken(q, planned, shared, ids, entries, members)
  q.flow.ready = q.flow.ready - #ids
  return true, shared.turns > 0 and lane or nil
end
