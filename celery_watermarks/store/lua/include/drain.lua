-- The drain rate: a leaky integrator over acknowledgements.

local DRAIN_TAU_MS = 10 * 1000

local function read_drain(q)
  local drain = redis.call('HMGET', q.keys.meta, 'drain', 'drain_at', 'drain_since')
  local elapsed = math.max(now - (tonumber(drain[2]) or 0), 0)
  local level = (tonumber(drain[1]) or 0) * math.exp(-elapsed / DRAIN_TAU_MS)
  return level, level > 0.01 and tonumber(drain[3]) or now
end

local function record_drain(q, amount)
  local level, since = read_drain(q)
  set(q, 'drain', level + amount)
  set(q, 'drain_at', now)
  set(q, 'drain_since', since)
end

-- Messages a second. A young integrator has not filled yet, and is scaled up to make good.
local function drain_rate(q)
  local level, since = read_drain(q)
  local filled = 1 - math.exp(-math.max(now - since, 1000) / DRAIN_TAU_MS)
  return 1000 * level / (DRAIN_TAU_MS * filled)
end
