-- Frees single envelopes, whatever lies before them. Those that are gone already are passed over.
--
-- Keys: one mailbox's.
-- Arguments: those of include/mailbox.lua; the cursors.
-- Outcome: {'done', notes}
--include mailbox

local q = use_mailbox()
if not q then
  return { 'stale', {}, 0 }
end

local entries = {}
for i = 3, #ARGV do
  entries[#entries + 1] = redis.call('XRANGE', q.keys.log, ARGV[i], ARGV[i])[1]
  redis.call('XDEL', q.keys.log, ARGV[i])
end
if entries[1] then
  account_for_removal(q, entries)
end
return finish(q, 'done')
