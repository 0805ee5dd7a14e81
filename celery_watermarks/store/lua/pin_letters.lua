-- Fixes the queue that a replay sends each dead letter to, so that two replays of one letter, or
-- one that is repeated after a crash, publish to the same queue, which stores it once.
--
-- Keys: one queue's.
-- Arguments: for each letter its id, and the queue that the caller wants or '' to unpin it.
-- Outcome: for each letter the queue that it is pinned to, or '' if it is gone.

local keys, pinned = queue_keys(1), {}
for i = 1, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', keys.replaying, ARGV[i])
  elseif redis.call('HEXISTS', keys.letters, ARGV[i]) == 1 then
    redis.call('HSETNX', keys.replaying, ARGV[i], ARGV[i + 1])
  end
  pinned[#pinned + 1] = redis.call('HGET', keys.replaying, ARGV[i]) or ''
end
return pinned
