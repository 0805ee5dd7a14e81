-- Replaces or removes an operator's override, and forgets those that have ended.
--
--keys catalog
--keys log  -- Of the last changes, each as `<when> <field> <entry, or nothing>`.
--args field  -- The override's, in the catalog.
--args changes  -- The limits that it changes, or '' to remove it.
--args lasts_ms:number
--
-- An entry is `<when it ends> <limits>`.
--include clock

local MOST_LOGGED = 200

local fields = redis.call('HGETALL', catalog)
for i = 1, #fields, 2 do
  local ends = string.find(fields[i], '^override:') and string.match(fields[i + 1], '^%d+')
  if ends and (tonumber(ends) <= now or fields[i] == args.field) then
    redis.call('HDEL', catalog, fields[i])
  end
end
local entry = args.changes ~= '' and digits(now + args.lasts_ms) .. ' ' .. args.changes
if entry then
  redis.call('HSET', catalog, args.field, entry)
end
redis.call('RPUSH', log, table.concat({ digits(now), args.field, entry or '' }, ' '))
redis.call('LTRIM', log, -MOST_LOGGED, -1)
redis.call('HINCRBY', catalog, 'revision', 1)
