-- Pauses or resumes a task, in the catalog. The caller then spreads that to the queues.
--
--keys catalog
--args field paused:flag
-- Outcome: 1 if that changed anything.
--include clock

local changed = args.paused and redis.call('HSETNX', catalog, args.field, digits(now))
  or redis.call('HDEL', catalog, args.field)
if changed == 1 then
  redis.call('HINCRBY', catalog, 'revision', 1)
end
return changed
