-- How fast a queue drains. Scripts only count its acks and burials. A few times a second one of
-- them takes a sample of those counts, and adds it to two moving averages in the `outflow` field of
-- `meta`:
--
-- The *drain rate* is over all time, and old samples fade away.
-- The *busy rate* is over the time in which claims left work behind. It is what the workers can do,
-- and so it tells how long a backlog will take.
--include queue lease

local OUTFLOW = '<ddddddddd'
local SAMPLE_MS = 50
local DRAIN_TAU_MS = 10 * 1000
-- The busy rate needs both of the first, and covers about the greater of the second.
local LEAST_BUSY_MS, LEAST_BUSY_DONE = 1000, 10
local WINDOW_MS, WINDOW_DONE, WINDOW_PER_LEASE = 2000, 30, 3
local SHORTEST_STALL_MS, SHORTEST_MEMORY_MS = 2000, 60 * 1000

-- Its fields: when the last sample was taken, and how many had been `done` by then; the faded sum
-- of those, its `level`, and `since` when it has filled; whether the queue `is_busy`; the faded
-- `busy_ms` and `busy_done`; the last `progress_at` while busy, and the longest recent `gap` in
-- that.
local function read_outflow(q)
  local done = q['count:acknowledged'] + q.buried
  if not q.outflow then
    return {
      at = 0, pending = q.finished or 0, done = done, level = 0, since = now, is_busy = false,
      busy_ms = 0, busy_done = 0, progress_at = 0, gap = 0,
    }
  end
  local at, seen, level, since, is_busy, busy_ms, busy_done, progress_at, gap =
    struct.unpack(OUTFLOW, q.outflow)
  return {
    at = at, pending = math.max(done - seen, 0), done = done, level = level, since = since,
    is_busy = is_busy == 1, busy_ms = busy_ms, busy_done = busy_done, progress_at = progress_at,
    gap = gap,
  }
end

-- With no progress for this long, the workers have gone or hang. Slow tasks make it longer.
local function stall_ms(outflow)
  return math.max(SHORTEST_STALL_MS, 3 * outflow.gap)
end

local function is_outdated(outflow)
  local longest = outflow.is_busy and stall_ms(outflow)
    or math.max(SHORTEST_MEMORY_MS, 3 * stall_ms(outflow))
  return now - outflow.progress_at > longest
end

local function has_enough(outflow)
  return outflow.busy_ms >= LEAST_BUSY_MS and outflow.busy_done >= LEAST_BUSY_DONE
end

local function sample_busy_time(q, outflow)
  local elapsed, done = math.max(now - outflow.at, 0), outflow.pending
  local is_counted = outflow.is_busy
  if is_outdated(outflow) then
    -- A long silence that ends with finished work is how slow tasks look, unless they were quick.
    is_counted = is_counted and done > 0 and not has_enough(outflow)
    if not is_counted then
      outflow.busy_ms, outflow.busy_done, outflow.gap, outflow.progress_at = 0, 0, 0, now
    end
  end
  if not is_counted then
    outflow.progress_at = now
    return
  end
  local busy_ms, busy_done = outflow.busy_ms + elapsed, outflow.busy_done + done
  -- Slow tasks end in waves, and the window must hold a few of those.
  local most_done = math.max(WINDOW_DONE, WINDOW_PER_LEASE * count_leases(q))
  local kept = math.min(math.max(WINDOW_MS / busy_ms, most_done / busy_done), 1)
  outflow.busy_ms, outflow.busy_done, outflow.gap = busy_ms * kept, busy_done * kept,
    outflow.gap * kept
  if done > 0 then
    outflow.gap, outflow.progress_at = math.max(outflow.gap, now - outflow.progress_at), now
  end
end

local function faded_level(outflow)
  local level = outflow.level * math.exp(-math.max(now - outflow.at, 0) / DRAIN_TAU_MS)
  return level, level > 0.01 and outflow.since or now
end

-- `counter` is 'count:acknowledged' or 'buried'.
local function count_finished(q, counter, amount)
  set(q, counter, q[counter] + amount)
  q.finished = (q.finished or 0) + amount
end

-- A claim says whether it has left work behind. Other scripts do not know.
local function sample_drain(q, has_backlog)
  local at, was_busy, _ = 0, false, nil
  if q.outflow then
    at, _, _, _, was_busy = struct.unpack(OUTFLOW, q.outflow)
    was_busy = was_busy == 1
  end
  local is_busy = has_backlog or has_backlog == nil and was_busy
  if is_busy == was_busy and math.abs(now - at) < SAMPLE_MS then
    return
  end
  local outflow = read_outflow(q)
  if not (is_busy or was_busy or outflow.pending > 0) then
    return
  end
  if is_busy or was_busy then
    sample_busy_time(q, outflow)
  end
  local level, since = faded_level(outflow)
  set(q, 'outflow', struct.pack(OUTFLOW, now, outflow.done, level + outflow.pending, since,
    is_busy and 1 or 0, outflow.busy_ms, outflow.busy_done, outflow.progress_at, outflow.gap))
end

-- Messages a second. The average starts at zero, so it reads low at first. Dividing by the share
-- of the window that has passed corrects that.
local function drain_rate(q)
  local outflow = read_outflow(q)
  outflow.level = outflow.level + outflow.pending
  local level, since = faded_level(outflow)
  local filled = 1 - math.exp(-math.max(now - since, 1000) / DRAIN_TAU_MS)
  return 1000 * level / (DRAIN_TAU_MS * filled)
end

-- Messages a ms, or nothing if it is not known, or nobody is working. Then after how long a silence
-- that is no longer true, and whether the queue is busy now.
local function busy_rate(q)
  local outflow = read_outflow(q)
  if has_enough(outflow) and not is_outdated(outflow) and not q.paused and count_leases(q) > 0 then
    return outflow.busy_done / outflow.busy_ms, stall_ms(outflow), outflow.is_busy
  end
end
