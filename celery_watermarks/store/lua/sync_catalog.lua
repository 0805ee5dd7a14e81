-- Writes a process's limits if this catalog has not had them, registers a queue, and reads it all.
--
-- Keys: catalog, changes, registry, reviews, named, tallies.
-- Arguments: format, an epoch to use if there is none, the epoch that the process last wrote to,
--   its stamp or '', its host; a queue's name or '', 1 if it may be named, the most named queues,
--   ms until its review; then a field and its limits ('' removes) for each entry.
-- Outcomes: {'synced', stamp, changes, the catalog's fields, the time in ms, 1 if the queue is
--     named, 1 if it is new to a crowded registry}; changes are field, old, new.
--   {'newer', format}
--
-- An entry is `<stamp> <limits>`, and the stamp is when its writer started. So the last start
-- wins even when processes restore a lost catalog in some other order.

local catalog, history, registry, reviews, named, tallies = unpack(KEYS)
local queue, most_named = ARGV[6], tonumber(ARGV[8])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local CHANGES_KEPT = 100

local function write_entries(stamp, starting)
  local changes = {}
  for i = 10, #ARGV, 2 do
    local entry = redis.call('HGET', catalog, ARGV[i])
    local old_stamp, old = string.match(entry or '0 ', '^(%d+) (.*)$')
    if starting or tonumber(old_stamp) <= tonumber(stamp) then
      redis.call('HSET', catalog, ARGV[i], stamp .. ' ' .. ARGV[i + 1])
      if old ~= ARGV[i + 1] then
        changes[#changes + 1] = { ARGV[i], old, ARGV[i + 1] }
        if entry and starting then
          local change = { ARGV[i], old, ARGV[i + 1], ARGV[5], now / 1000 }
          redis.call('RPUSH', history, cjson.encode(change))
          redis.call('LTRIM', history, -CHANGES_KEPT, -1)
        end
      end
    end
  end
  return changes
end

local function take_name()
  if not redis.call('ZSCORE', named, queue) and redis.call('ZCARD', named) >= most_named then
    local lapsed = redis.call('ZRANGE', named, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not lapsed then
      return false
    end
    redis.call('ZREM', named, lapsed)
    redis.call('HDEL', tallies, 'own:' .. lapsed)
  end
  redis.call('ZADD', named, '+inf', queue)
  return true
end

local format = redis.call('HGET', catalog, 'format')
if format and tonumber(format) > tonumber(ARGV[1]) then
  return { 'newer', format }
end
if redis.call('HSETNX', catalog, 'epoch', ARGV[2]) == 1 then
  redis.call('HSET', catalog, 'format', ARGV[1], 'revision', 0, 'spread', -1)
end

local starting = ARGV[4] == ''
local stamp = starting and clock[1] .. string.format('%06d', clock[2]) or ARGV[4]
local changes = redis.call('HGET', catalog, 'epoch') ~= ARGV[3] and write_entries(stamp, starting)
  or {}
if changes[1] then
  redis.call('HINCRBY', catalog, 'revision', 1)
end

local is_named, is_crowding = false, false
if queue ~= '' then
  is_crowding = redis.call('SADD', registry, queue) == 1
    and redis.call('SCARD', registry) > most_named
  redis.call('ZADD', reviews, string.format('%d', now + ARGV[9]), queue)
  is_named = ARGV[7] == '1' and take_name()
end
return { 'synced', stamp, changes, redis.call('HGETALL', catalog), now,
  is_named and 1 or 0, is_crowding and 1 or 0 }
