-- Reads envelopes, and leaves them where they are. A paused mailbox gives none.
--
-- Keys: one mailbox's.
-- Arguments: those of include/mailbox.lua; a cursor to start after or '', the most to read, and
--   how many ms the reader will wait to be woken if there are none.
-- Outcome: {'read', notes, the entries, 1 if more may follow}
--include mailbox mailbox_memory

local q = use_mailbox()
if not q then
  return { 'stale', {}, 0 }
end

forget_lapsed(q, 200)
local entries, more = {}, false
if not q.paused then
  entries, more = read_log(q, ARGV[3] == '' and '-' or '(' .. ARGV[3], '+', tonumber(ARGV[4]))
end
if not entries[1] then
  set(q, 'awake', false)
  set(q, 'used_at', math.max(q.used_at, now + tonumber(ARGV[5])))
end
return finish(q, 'read', entries, more and 1 or 0)
