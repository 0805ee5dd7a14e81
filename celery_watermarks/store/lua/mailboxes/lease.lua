-- Takes, renews or gives up the right to be a mailbox's one dispatcher.
--
-- Keys: one mailbox's.
-- Arguments: those of include/mailbox.lua; the dispatcher's token, and the lease in ms (0 ends it).
-- Outcomes: {'held', notes}; {'taken', notes}: by another.
--include mailbox

local q = use_mailbox()
if not q then
  return { 'stale', {}, 0 }
end

local holder, lapses_at = unpack(redis.call('HMGET', q.keys.meta, 'holder', 'holder_until'))
if holder and holder ~= ARGV[3] and tonumber(lapses_at) > now then
  return finish(q, 'taken')
end
redis.call('HSET', q.keys.meta, 'holder', ARGV[3], 'holder_until', now + tonumber(ARGV[4]))
return finish(q, 'held')
