-- Writes what a script has changed in flow control.
--include flow/turns flow/tenants flow/throttling

local function save_flow(q)
  -- Plain messages have turns only beside others, and nothing else would end their last one.
  if q.flow.ready == 0 and (q.flow.had_ready or q.took_turns) then
    for _, turn in ipairs(ready_lanes(q, NEVER)) do
      drop_turn(q, turn.lane, turn.line, turn.tenant)
    end
  end
  -- Housekeeping buries the blocked messages that have expired.
  if q.expiring and q.flow.blocked > 0 then
    remind(q, (score_at(q.keys.expiring, 0) or NEVER) + 1)
  end
  if q.gates[1] or q.timers_changed then
    throttling().set_timers(q)
  end
  rank_tenants(q, q.charged, q.records)
  write_members(q)
  write_records(q)
end
