-- Records acknowledgements, and gives their rate.
--include drain_level

local function read_drain(q)
  return drain_level(unpack(redis.call('HMGET', q.keys.meta, 'drain', 'drain_at', 'drain_since')))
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
