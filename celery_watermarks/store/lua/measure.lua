-- Counts what a queue keeps in memory. Changes nothing.
--
-- Keys: one queue's.
-- Outcome: {messages, their bytes, dead letters, their bytes, idempotency keys, remembered ids,
--   messages under flow control}
--include queue

local q = open_queue(1)
local function size(key)
  return redis.call('ZCARD', key)
end
return {
  q.held, q.bytes, size(q.keys.dead), q.dead_bytes,
  size(q.keys.key_expiry) + size(q.keys.memory_expiry),
  size(q.keys.recent) + size(q.keys.relayed) + size(q.keys.revoked), q.flow and q.flow.held or 0,
}
