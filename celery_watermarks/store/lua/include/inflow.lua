-- An inflow packs five little-endian doubles: bytes in all, bytes a second and messages a second
-- (leaky integrators), their tau in ms, and when they were last updated.
--
-- Most sends leave the smoothing for later, and only add to what their producer has sent *lately*:
-- messages, bytes, and the time of the last.
--include clock

local INFLOW, LATELY = '<ddddd', '<ddd'

local function add_lately(packed, size)
  local messages, bytes = struct.unpack(LATELY, packed)
  return struct.pack(LATELY, messages + 1, bytes + size, now)
end

-- Adds what was sent at a time. Returns the new inflow, and whether it begins after a silence.
local function add_inflow(packed, tau, messages, bytes, sent_at)
  local total, byte_rate, rate = 0, 0, 0
  if packed then
    local old_tau, at
    total, byte_rate, rate, old_tau, at = struct.unpack(INFLOW, packed)
    local decay = math.exp(math.min(at - now, 0) / old_tau)
    byte_rate, rate = byte_rate * decay, rate * decay
  end
  local weight = 1000 * math.exp(math.min(sent_at - now, 0) / tau) / tau
  return struct.pack(INFLOW, total + bytes, byte_rate + weight * bytes, rate + weight * messages,
    tau, now),
    rate * tau < 10
end

-- Adds what a producer has sent lately.
local function catch_up(packed, tau, lately)
  local messages, bytes, at = struct.unpack(LATELY, lately)
  return messages > 0 and add_inflow(packed, tau, messages, bytes, at) or packed
end
