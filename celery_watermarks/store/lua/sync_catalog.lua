-- Writes a process's limits if this catalog has not had them, registers a queue, and reads it all.
--
-- Keys: catalog, registry.
-- Arguments: format, an epoch to use if there is none, the epoch that the process last wrote to,
--   its stamp or '', a queue's name or ''; then a field and its limits ('' removes) for each entry.
-- Outcomes: {'synced', stamp, changes, the catalog's fields}; changes are field, old, new.
--   {'newer', format}
--
-- An entry is `<stamp> <limits>`, and the stamp is when its writer started. So the last start
-- wins even when processes restore a lost catalog in some other order.

local catalog, registry = KEYS[1], KEYS[2]

local format = redis.call('HGET', catalog, 'format')
if format and tonumber(format) > tonumber(ARGV[1]) then
  return { 'newer', format }
end
if redis.call('HSETNX', catalog, 'epoch', ARGV[2]) == 1 then
  redis.call('HSET', catalog, 'format', ARGV[1], 'revision', 0, 'spread', -1)
end

local starting, stamp, changes = ARGV[4] == '', ARGV[4], {}
if starting then
  local clock = redis.call('TIME')
  stamp = clock[1] .. string.format('%06d', clock[2])
end
if redis.call('HGET', catalog, 'epoch') ~= ARGV[3] then
  for i = 6, #ARGV, 2 do
    local entry = redis.call('HGET', catalog, ARGV[i]) or '0 '
    local old_stamp, old = string.match(entry, '^(%d+) (.*)$')
    if starting or tonumber(old_stamp) <= tonumber(stamp) then
      redis.call('HSET', catalog, ARGV[i], stamp .. ' ' .. ARGV[i + 1])
      if old ~= ARGV[i + 1] then
        changes[#changes + 1] = { ARGV[i], old, ARGV[i + 1] }
      end
    end
  end
end
if changes[1] then
  redis.call('HINCRBY', catalog, 'revision', 1)
end
if ARGV[5] ~= '' then
  redis.call('SADD', registry, ARGV[5])
end
return { 'synced', stamp, changes, redis.call('HGETALL', catalog) }
