-- Reads the counters of the queues that are gone. Changes nothing.
--
-- Keys: tallies, tallied.
-- Outcome: {the fields of `tallies`, the lives that were added to them lately}

return { redis.call('HGETALL', KEYS[1]), redis.call('ZRANGE', KEYS[2], 0, -1) }
