-- Marks queues that may be about to leave the registry, and puts off their next review.
--
-- Keys: reviews.
-- Arguments: ms until the next review, the most to mark; optionally the queues, which are
--   otherwise those that are due.
-- Outcome: {the mark, the queues}. The mark is a score that no registration gives.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local mark = string.format('%d.5', now + ARGV[1])
local queues = ARGV[3] and { unpack(ARGV, 3) }
  or redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[2])
for _, queue in ipairs(queues) do
  redis.call('ZADD', KEYS[1], 'XX', mark, queue)
end
return { mark, queues }
