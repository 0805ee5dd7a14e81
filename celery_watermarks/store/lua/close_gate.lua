-- Closes a throttle for one of its keys, for a time.
--
-- Keys: one queue's.
--args gate lasts_ms:number
-- Outcome: {'done', events}
--include queue flow_control save

local q = open_queue(1)
if q.epoch then
  flow_control(q).close_gate(q, args.gate, now + args.lasts_ms)
  save(q)
end
return { 'done', events }
