-- The drain's level: a leaky integrator over acknowledgements.
--include clock

local DRAIN_TAU_MS = 10 * 1000

-- From the fields `drain`, `drain_at` and `drain_since`: the level now, and when it began to fill.
local function drain_level(stored, stored_at, since)
  local elapsed = math.max(now - (stored_at or 0), 0)
  local level = (stored or 0) * math.exp(-elapsed / DRAIN_TAU_MS)
  return level, level > 0.01 and tonumber(since) or now
end
