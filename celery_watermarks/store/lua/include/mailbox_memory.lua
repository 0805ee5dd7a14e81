-- Values that a mailbox keeps for a while. With a TTL instead, `volatile-lru` would evict them.

local function forget_lapsed(q, most)
  local lapsed = redis.call('ZRANGE', q.keys.memory_expiry, 0, now, 'BYSCORE', 'LIMIT', 0, most)
  if lapsed[1] then
    redis.call('HDEL', q.keys.memory, unpack(lapsed))
    redis.call('ZREM', q.keys.memory_expiry, unpack(lapsed))
  end
end

local function recall(q, name)
  local lapses_at = tonumber(redis.call('ZSCORE', q.keys.memory_expiry, name)) or 0
  return lapses_at > now and redis.call('HGET', q.keys.memory, name)
end

local function memorize(q, name, value, ms)
  forget_lapsed(q, 10)
  redis.call('HSET', q.keys.memory, name, value)
  redis.call('ZADD', q.keys.memory_expiry, now + ms, name)
end
