-- Turns claimed messages into dead letters. Those that another has claimed since are left alone.
--
-- Keys: one queue's.
--list leases id token reason detail exception traceback worker untold:flag
-- `untold` if whoever waits for the task has yet to be told. For the rest see include/death.lua.
-- Outcome: {'done', events}
--include queue episode lease letters death drain history save

local q = open_queue(1)
keep_history(q)
for _, lease in ipairs(args.leases) do
  local delivery = claimed_delivery(q, lease)
  if delivery then
    bury(q, lease.id, death_from(lease, delivery.starts + 1), lease.untold)
    count_finished(q, 'buried', 1)
  end
end
sample_drain(q)
review_episode(q)
save(q)
return { 'done', events }
