-- Counts messages that Redis refused at `maxmemory`, where the script that judges them cannot run.
--
-- Keys: one queue's.
--args amount:number
-- Outcome: the queue's depth.
--include queue history facts/refused

local q = open_queue(1)
if q.epoch then
  keep_history(q)
  count(q, 'refused', args.amount)
  note_refused(q.keys.meta, args.amount)
end
return depth(q)
