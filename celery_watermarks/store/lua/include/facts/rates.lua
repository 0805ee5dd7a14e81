-- Two small summaries of events, each a table that its owner stores.
--
-- A *rate* is a moving average: the faded sum of the events, its `level`, as it was `at` the last
-- of them, and `since` when it has filled. A *streak* is how many tasks have `failed` since any
-- fair share succeeded, and `at` what time.
--include clock

local RATE_TAU_MS = 10 * 1000
local LEAST_STREAK, STREAK_MS = 5, 10 * 60 * 1000

local function level_at(rate, at)
  return rate and rate.level * math.exp(math.min(rate.at - at, 0) / RATE_TAU_MS) or 0
end

-- Adds events that happened around `at`, the first of them no earlier than `since`.
local function add_to_rate(rate, amount, at, since)
  if amount == 0 then
    return rate
  end
  local level = level_at(rate, at)
  return { level = level + amount, at = at, since = level > 0.01 and rate.since or since }
end

-- Events a second. The average starts at zero, so it reads low at first. Dividing by the share of
-- the window that has passed corrects that.
local function per_second(rate)
  local filled = rate and 1 - math.exp(-math.max(now - rate.since, 1000) / RATE_TAU_MS) or 1
  return 1000 * level_at(rate, now) / (RATE_TAU_MS * filled)
end

local function add_to_streak(streak, failed, succeeded, at)
  if succeeded * 9 > failed then
    return nil
  end
  return failed > 0 and { failed = failed + (streak and streak.failed or 0), at = at } or streak
end

local function is_long(streak)
  return streak ~= nil and streak.failed >= LEAST_STREAK and now - streak.at < STREAK_MS
end
