-- The server's time, and what follows from it.

-- A place is `lane * LANE + tick`: a ready message's score. Ticks count 10 microseconds, so they
-- give both the order and the age. Eleven lanes fit in a double's 53 bits.
local LANE = 2 ^ 49
local LAST_LANE = 10
local TICKS_PER_MS = 100
local NEVER = 2 ^ 52

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- An operator's overrides stand in the limits, strongest first, each whole and with its end.
local function in_force(limits)
  for _, override in ipairs(limits.overrides or {}) do
    if override.ends > now then
      return override
    end
  end
  return limits
end
