-- `throttling()` gives the functions of gates.lua. It defines them at its first call, so that
-- tenants and ordering keys do not pay for them.
--include flow/records

local THROTTLE_DIGEST = 12

-- A gate's record, for a caller that changes it. The end of the script then sets the gate's timer.
local function edit_gate(q, gate)
  if not q.edited['g' .. gate] then
    q.gates[#q.gates + 1] = gate
  end
  return edit(q, 'g' .. gate)
end

local gate_functions

local function throttling()
  if not gate_functions then
    --include flow/gates
    gate_functions = {
      closed_throttle = closed_throttle,
      end_reservations = end_reservations,
      free_starts = free_starts,
      note_miss = note_miss,
      set_timer = set_timer,
      set_timers = set_timers,
      spend_start = spend_start,
      window_of = window_of,
    }
  end
  return gate_functions
end
