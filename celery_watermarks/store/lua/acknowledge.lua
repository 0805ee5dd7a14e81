-- Removes finished messages.
--
-- Keys: one queue's.
--list acks id
-- Outcome: {'done', events}
--include queue episode acknowledge history save

local q = open_queue(1)
keep_history(q)
acknowledge(q, args.acks)
sample_drain(q)
review_episode(q)
save(q)
return { 'done', events }
