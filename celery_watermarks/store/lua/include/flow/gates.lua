-- Gates. A message starts only if all of its gates are open. A throttle has a gate for each of its
-- keys, named `G`, the digest of the throttle's name and that of the key. A paused task has one too
-- (see include/pausing.lua).
--
-- A gate's record counts the leases `running`, the messages `waiting` at it, and those that are
-- past it and `ready`. One start may be `reserved_for` a message, `reserved_until` a time. For a
-- rate it has `next_at`, the one number of the generic cell rate algorithm, with the `interval` and
-- `started_at` of the last start. It may be `closed_until` a time. `timer` is its score in the
-- sorted set `openings`, which says when a claim must look at it: to let messages through, or to
-- forget it.
--
-- The hash `throttles` has each throttle's `numbers:<digest>` as JSON, the `stamp:<digest>` of the
-- worker that declared them, and an operator's `override:<digest>`, as `<when it ends> <JSON>`.

-- A worker comes for a start a little after it is due. The next one is then due that much sooner,
-- or the delays would add up and the rate would never be reached.
local CATCH_UP_MS, LONGEST_DELAY_MS = 5, 100
local WIDEST_WINDOW = 1000
local MISSES_BEFORE_RESERVING, RESERVATION_MS = 4, 60 * 1000

local function exact_now()
  return clock[1] * 1000 + clock[2] / 1000
end

-- A gate's `rate`, `concurrency` and `burst`.
local function numbers_of(q, gate)
  local digest = string.sub(gate, 2, 1 + THROTTLE_DIGEST)
  local numbers = q.numbers[digest]
  if not numbers then
    local stored = redis.call('HMGET', q.keys.throttles, 'numbers:' .. digest,
      'override:' .. digest)
    local ends, changes = string.match(stored[2] or '', '^(%d+) (.*)$')
    numbers = stored[1] and cjson.decode(stored[1]) or { burst = 1 }
    for name, value in pairs(ends and ends + 0 > now and cjson.decode(changes) or {}) do
      numbers[name] = value ~= cjson.null and value or nil
    end
    q.numbers[digest] = numbers
  end
  return numbers
end

-- What the last starts still owe is paid at today's rate.
local function next_start(state, interval)
  if not state.next_at or state.interval == interval then
    return state.next_at or 0
  end
  return state.started_at + (state.next_at - state.started_at) * interval / state.interval
end

-- How many may start now. If none, also when one may, unless that waits for a lease to end.
-- A start that is reserved is free only to the message `id`.
local function free_starts(q, gate, id)
  if string.sub(gate, 1, 1) ~= 'G' then
    return is_paused(q, gate) and 0 or NEVER, NEVER
  end
  local state, numbers = record(q, 'g' .. gate), numbers_of(q, gate)
  local free = (numbers.concurrency or NEVER) - (state.running or 0)
  if (state.closed_until or 0) > now then
    return 0, state.closed_until
  elseif free <= 0 then
    return 0, NEVER
  elseif numbers.rate then
    local interval, time = 1000 / numbers.rate, exact_now()
    local next_at = next_start(state, interval)
    local opens_at = next_at - (numbers.burst - 1) * interval
    if time < opens_at then
      return 0, math.ceil(opens_at)
    end
    local spare = math.floor(math.min(time - next_at, CATCH_UP_MS) / interval)
    free = math.min(free, math.max(numbers.burst + spare, 1))
  end
  if (state.reserved_until or 0) > now and state.reserved_for ~= id then
    return free - 1, state.reserved_until
  end
  return free
end

-- How many of a line's messages could start together.
local function window_of(q, entry)
  local window = WIDEST_WINDOW
  for _, gate in ipairs(entry.gates) do
    local numbers = numbers_of(q, gate)
    window = math.min(window, numbers.concurrency or window,
      numbers.rate and numbers.burst or window)
  end
  return math.max(window, 1)
end

-- The first of a message's throttles that is closed. To a newcomer, so is one at which others wait,
-- or whose free starts are as good as taken by those that are ready.
local function closed_throttle(q, id, entry, is_newcomer)
  for _, gate in ipairs(entry.gates or {}) do
    local free, state = free_starts(q, gate, id), record(q, 'g' .. gate)
    if free == 0 or is_newcomer and (state.waiting or (state.ready or 0) >= free) then
      return gate
    end
  end
end

-- A message that needs several busy throttles might never find them all open at once. After a few
-- misses it reserves a start at each that comes before the closed one in its list. All lists are in
-- one order, so two such messages cannot wait for each other.
local function note_miss(q, id, entry, closed)
  entry.misses = (entry.misses or 0) + 1
  local _, opens_at = free_starts(q, closed, id)
  local is_soon = opens_at <= now + RESERVATION_MS
    or opens_at == NEVER and record(q, 'g' .. closed).running
  local reserves = entry.misses >= MISSES_BEFORE_RESERVING and is_soon
  for _, gate in ipairs(reserves and entry.gates or {}) do
    if gate == closed then
      return
    elseif (record(q, 'g' .. gate).reserved_until or 0) <= now then
      local state = edit_gate(q, gate)
      state.reserved_for, state.reserved_until = id, now + RESERVATION_MS
    end
  end
end

local function end_reservations(q, id, entry)
  for _, gate in ipairs(entry.gates) do
    if record(q, 'g' .. gate).reserved_for == id then
      local state = edit_gate(q, gate)
      state.reserved_for, state.reserved_until = nil, nil
    end
  end
end

local function spend_start(q, gate, entry)
  local rate = numbers_of(q, gate).rate
  if rate then
    local state, interval, time = edit_gate(q, gate), 1000 / rate, exact_now()
    local next_at = next_start(state, interval)
    local was_kept_waiting = sent_at(entry.place) <= next_at and time - next_at < LONGEST_DELAY_MS
    state.next_at = math.max(next_at, was_kept_waiting and time - CATCH_UP_MS or time) + interval
    state.interval, state.started_at = interval, time
  end
end

local function set_timer(q, member, at)
  if at then
    redis.call('ZADD', q.keys.openings, digits(at), member)
  else
    redis.call('ZREM', q.keys.openings, member)
  end
  q.timers_changed = true
end

-- When a gate next needs looking at, or nothing. It forgets one that no longer holds anything back.
local function review_gate(q, gate, state)
  if state.waiting then
    local free, opens_at = free_starts(q, gate)
    return free > 0 and math.min(state.timer or now, now) or opens_at < NEVER and opens_at or nil
  elseif not (state.running or state.ready or state.reserved_for) then
    local rate = state.next_at and numbers_of(q, gate).rate
    local spent_at = math.max(rate and next_start(state, 1000 / rate) or 0, state.closed_until or 0)
    if spent_at > now then
      -- To the second, so that one claim forgets many.
      return math.ceil(spent_at / 1000) * 1000
    end
    replace(q, 'g' .. gate, {})
  end
end

local function set_timers(q)
  for _, gate in ipairs(q.gates) do
    local state = record(q, 'g' .. gate)
    local at = review_gate(q, gate, state)
    if at ~= state.timer then
      state.timer = at
      set_timer(q, gate, at)
    end
  end
  if q.timers_changed then
    local before = q.flow.opens_at
    q.flow.opens_at = score_at(q.keys.openings, 0) or NEVER
    -- Consumers set their alarms by it.
    if q.flow.opens_at < before then
      wake(q)
    end
  end
end
