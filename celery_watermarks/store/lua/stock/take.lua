-- On a stock broker: moves a queue's next entries into its batch, unless it has a batch already.
--
-- Keys: the journal, the queue's batch, then its lists in the order in which workers read them.
-- Arguments: the queue's field in the journal, a batch that is safely stored, a fresh name,
--   the most entries, the most bytes.
-- Outcome: {source, batch, entries}, or {} if there are none.

local journal, batch, field = KEYS[1], KEYS[2], ARGV[1]
local name = redis.call('HGET', journal, field)
if name == ARGV[2] then
  redis.call('HDEL', journal, field)
  redis.call('DEL', batch)
  name = nil
end
if not name then
  local room, bytes = tonumber(ARGV[4]), tonumber(ARGV[5])
  for i = 3, #KEYS do
    while room > 0 and bytes > 0 and redis.call('TYPE', KEYS[i]).ok == 'list' do
      -- Redis lets a script pass `maxmemory` if its first write frees memory, as RPOP does.
      local entry = redis.call('RPOP', KEYS[i])
      redis.call('RPUSH', batch, entry)
      room, bytes = room - 1, bytes - #entry
    end
  end
  if redis.call('EXISTS', batch) == 0 then
    return {}
  end
  name = ARGV[3]
  redis.call('HSETNX', journal, 'source', name)
  redis.call('HSET', journal, field, name)
end
return { redis.call('HGET', journal, 'source'), name, redis.call('LRANGE', batch, 0, -1) }
