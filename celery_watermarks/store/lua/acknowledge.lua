-- Removes finished messages.
--
-- Keys: one queue's.
--list acks id
-- Outcome: {'done', events}
--include queue episode acknowledge save

local q = open_queue(1)
acknowledge(q, args.acks)
sample_drain(q)
review_episode(q)
save(q)
return { 'done', events }
