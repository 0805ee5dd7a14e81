-- Flow control: tenants, throttles, ordering keys, unique keys, paused tasks and the lanes between
-- Celery's. A message that has none of these is *plain*, and the files in flow/ never see it. The
-- others are kept in keys of their own, where the scripts of format 1 cannot claim them.
--
-- `flow_control(q)` gives the functions of those files. It defines them at its first call, so that
-- a queue of plain messages does not pay for them. `q.flow` (see include/queue.lua) says whether a
-- queue has anything for them to do.
--include queue plain_ready pausing flow_totals

local flow_functions

-- Whether the short twins for tenants may be tried. They write to Redis at once, so they must not
-- follow anything that has read a record.
local function may_go_short(q)
  return q.flow.tenanted > 0 and not q.records
end

local function flow_control(q)
  if not flow_functions then
    --include flow/arriving flow/returning flow/opening
    --include flow/taking flow/listing flow/shares flow/saving
    flow_functions = {
      admit = admit,
      bring_forward = bring_forward,
      close_gate = close_gate,
      counted_use = counted_use,
      deepest_tenants = deepest_tenants,
      droppable_of = droppable_of,
      edit_gate = edit_gate,
      entry_of = entry_of,
      force_gates = force_gates,
      forget = forget,
      free_slots = free_slots,
      held_by = held_by,
      holder_of = holder_of,
      list_lines = list_lines,
      merge = merge,
      oldest_ahead = oldest_ahead,
      oldest_in_turns = oldest_in_turns,
      open_gates = open_gates,
      place_of = place_of,
      resume = resume,
      review_throttle = review_throttle,
      take_turns = take_turns,
      turns_ahead = turns_ahead,
      unique_key_of = unique_key_of,
      would_block = would_block,
      save_flow = save_flow,
    }
  end
  if not q.records then
    q.flow = q.flow or read_flow_totals()
    -- What the files of flow/ have read and changed.
    q.records, q.edited, q.members = new_map(), new_map(), new_map()
    q.members_of, q.charged, q.gates, q.numbers, q.arriving = {}, {}, {}, {}, {}
  end
  return flow_functions
end
