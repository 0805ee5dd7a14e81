-- What workers have reported of their runs, in the hash `runs`. The field `task:<name>` has one
-- task's record, and `all` that of the whole queue. A record has:
--   `at`                   when it was last added to
--   `runs`, `failures`     totals
--   `run_rate`, `failure_rate`, `retry_rate`, `streak`  see facts/rates.lua
--   `waits`, `run_times`   histograms, in which older runs weigh less
--include queue facts/rates facts/histograms

local HISTOGRAM_TAU_MS = 30 * 1000
-- A whole number takes less room than a fraction, so one run weighs this much.
local RUN_WEIGHT = 1000
-- A rare task keeps about this many of its runs, however old they are.
local FEWEST_RUNS_KEPT = 20

local function read_runs(q, field)
  local packed = redis.call('HGET', q.keys.runs, field)
  return packed and cmsgpack.unpack(packed) or nil
end

local function faded_with(histogram, since, flat)
  local weighed, added = {}, 0
  for i = 1, #flat, 2 do
    weighed[i], weighed[i + 1], added = flat[i], flat[i + 1] * RUN_WEIGHT, added + flat[i + 1]
  end
  local spared = (FEWEST_RUNS_KEPT - added) * RUN_WEIGHT / math.max(total_weight(histogram), 1)
  local kept = math.min(math.max(math.exp((since - now) / HISTOGRAM_TAU_MS), spared), 1)
  for bucket, weight in pairs(histogram) do
    histogram[bucket] = weight * kept >= 1 and math.floor(weight * kept) or nil
  end
  return add_to_histogram(histogram, weighed)
end

-- `ended` is a row of a report, which covers the last `period_ms`.
local function add_runs(q, field, ended, period_ms)
  local record = read_runs(q, field)
    or { at = now, runs = 0, failures = 0, waits = {}, run_times = {} }
  local runs, since = ended.succeeded + ended.failed + ended.retried, now - period_ms
  redis.call('HSET', q.keys.runs, field, cmsgpack.pack({
    at = now, runs = record.runs + runs, failures = record.failures + ended.failed,
    run_rate = add_to_rate(record.run_rate, runs, now, since),
    failure_rate = add_to_rate(record.failure_rate, ended.failed, now, since),
    retry_rate = add_to_rate(record.retry_rate, ended.retried, now, since),
    streak = add_to_streak(record.streak, ended.failed, ended.succeeded, now),
    waits = faded_with(record.waits, record.at, ended.waits),
    run_times = faded_with(record.run_times, record.at, ended.run_times),
  }))
end

-- What store/facts/tasks.py reads.
local function summarise_runs(record)
  return {
    at = record.at, runs = record.runs, failures = record.failures,
    run_rate = per_second(record.run_rate), failure_rate = per_second(record.failure_rate),
    retry_rate = per_second(record.retry_rate), failing = is_long(record.streak),
    wait = percentiles(record.waits), run_time = percentiles(record.run_times),
  }
end
