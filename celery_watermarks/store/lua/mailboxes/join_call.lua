-- Gives a request the reply that its call has had, or else lists its caller as waiting for one.
--
-- Keys: one mailbox's.
-- Arguments: those of include/mailbox.lua; the call's id, how many ms to remember it, the
--   caller's address, the request's cursor.
-- Outcomes: {'answered', notes, the reply}; {'waiting', notes, the call's first cursor}
--include mailbox mailbox_memory

local q = use_mailbox()
if not q then
  return { 'stale', {}, 0 }
end

local id, address, cursor = ARGV[3], ARGV[5], ARGV[6]
local recorded = recall(q, 'reply:' .. id)
if recorded then
  return finish(q, 'answered', recorded)
end

local stored = recall(q, 'call:' .. id)
local call = stored and cjson.decode(stored) or { first = cursor, callers = {} }
if not call.callers[address] then
  call.callers[address] = cursor
  memorize(q, 'call:' .. id, cjson.encode(call), tonumber(ARGV[4]))
end
return finish(q, 'waiting', call.first)
