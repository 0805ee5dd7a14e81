-- Deletes a queue's keys, unless it still has messages or dead letters.
--
-- Keys: one queue's.
-- Outcome: 1 if it is gone, else 0.

local keys = queue_keys(1)
if redis.call('EXISTS', keys.messages, keys.letters, keys.log) > 0 then
  return 0
end
redis.call('UNLINK', keys.meta, keys.recent, keys.relayed, keys.revoked)
return 1
