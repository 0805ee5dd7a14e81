-- Says whether a sweep has work to do on a mailbox. Changes nothing.
--
-- Keys: one mailbox's.
-- Outcome: 1 or 0. One that has only dead letters left is kept until those are dealt with.
--include mailbox

local q = open_mailbox()
local only_letters = redis.call('EXISTS', q.keys.log, q.keys.memory) == 0
  and redis.call('EXISTS', q.keys.letters) == 1
return is_abandoned(q) and not only_letters and 1 or 0
