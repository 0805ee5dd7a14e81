-- Opens and closes gates. Beside gates, `openings` has two kinds of timer for a whole throttle,
-- whose gates must all be looked at when its numbers change: `V<digest><the last gate seen>` for a
-- change that has been made, and `E<digest>` for the end of an override.
--include flow/stages

local MOST_TIMERS_AT_ONCE, MOST_REVIEWED_AT_ONCE, MOST_LET_THROUGH_AT_ONCE = 100, 100, 250

local function close_gate(q, gate, until_ms)
  local state = edit_gate(q, gate)
  state.closed_until = math.max(state.closed_until or 0, until_ms)
end

-- Has the gates of a throttle looked at, now and when its override ends.
local function review_throttle(q, digest, ends)
  q.numbers[digest] = nil
  throttling().set_timer(q, 'V' .. digest, now)
  if ends then
    throttling().set_timer(q, 'E' .. digest, ends > now and ends or nil)
  end
end

local function review_some_gates(q, timer)
  local digest = string.sub(timer, 2, 1 + THROTTLE_DIGEST)
  local gate = string.sub(timer, 2 + THROTTLE_DIGEST)
  throttling().set_timer(q, timer, nil)
  if string.sub(timer, 1, 1) == 'E' then
    redis.call('HDEL', q.keys.throttles, 'override:' .. digest)
  end
  for _ = 1, MOST_REVIEWED_AT_ONCE do
    local turn = members_under(q, 'tG' .. digest, 1, gate ~= '' and 't' .. gate .. '\255')[1]
    if not turn then
      return
    end
    gate = string.sub(turn, 2, 1 + GATE_LENGTH)
    edit_gate(q, gate)
  end
  throttling().set_timer(q, 'V' .. digest .. gate, now)
end

-- Takes the next message from a gate, in its tenant's turn. Returns whether it is now ready.
local function let_through(q, gate, is_forced)
  local turn = next_turn(q, gate)
  local member = front_of(q, turn.line, 1)[1]
  local id = id_in(member, turn.line)
  local entry = entry_of(q, id)
  local other = not is_forced and closed_gate(q, id, entry)
  if other then
    leave_rotation(q, gate, id, entry)
    throttling().note_miss(q, id, entry, other)
    wait_at(q, other, id, entry, true)
  else
    serve(q, turn, member)
    become_ready(q, id, entry)
  end
  return not other
end

-- Makes as many ready as could start at each gate that is due, or that this script has changed.
-- That reserves nothing, and the claim asks their gates again. So one that is slow to be claimed
-- holds nobody up: its gate stays open, and the next claim lets another through.
local function open_gates(q)
  local has_reviewed = false
  for _, timer in ipairs(now >= q.flow.opens_at and redis.call('ZRANGE', q.keys.openings, '-inf',
    digits(now), 'BYSCORE', 'LIMIT', 0, MOST_TIMERS_AT_ONCE) or {}) do
    if not string.find(timer, '^[VE]') then
      edit_gate(q, timer)
    elseif not has_reviewed then
      has_reviewed = true
      review_some_gates(q, timer)
    end
  end
  local steps = MOST_LET_THROUGH_AT_ONCE
  for i = 1, #q.gates do
    local gate = q.gates[i]
    local state = record(q, 'g' .. gate)
    local free = state.waiting and throttling().free_starts(q, gate) or 0
    while free > 0 and steps > 0 and state.waiting do
      free, steps = free - (let_through(q, gate) and 1 or 0), steps - 1
    end
  end
end

-- Lets messages through gates that are closed.
local function force_gates(q, most)
  for _ = 1, most do
    local turn = members_under(q, 'tG', 1)[1] or members_under(q, 'tP', 1)[1]
    if not turn then
      return
    end
    let_through(q, string.sub(turn, 2, 1 + GATE_LENGTH), true)
  end
end
