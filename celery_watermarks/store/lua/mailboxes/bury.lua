-- Makes a dead letter of an envelope, which its source still holds until it is acknowledged.
--
-- Keys: one mailbox's.
-- Arguments: those of include/mailbox.lua; the letter's id, the message, the reason, a detail.
-- Outcome: {'done', notes}
--include mailbox letters

local q = use_mailbox()
if not q then
  return { 'stale', {}, 0 }
end

write_letter(q, ARGV[3], ARGV[4], { reason = ARGV[5], detail = ARGV[6], starts = 0 })
return finish(q, 'done')
