-- A flow packs five little-endian doubles: bytes in all, bytes a second and messages a second
-- (leaky integrators), their tau in ms, and when they were last updated.

local FLOW = '<ddddd'

-- Returns the new flow, and whether it begins after a silence.
local function add_flow(packed, messages, bytes, tau)
  local total, byte_rate, rate = 0, 0, 0
  if packed then
    local old_tau, at
    total, byte_rate, rate, old_tau, at = struct.unpack(FLOW, packed)
    local decay = math.exp(math.min(at - now, 0) / old_tau)
    byte_rate, rate = byte_rate * decay, rate * decay
  end
  return struct.pack(FLOW,
    total + bytes, byte_rate + 1000 * bytes / tau, rate + 1000 * messages / tau, tau, now),
    rate * tau < 10
end
