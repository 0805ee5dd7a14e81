-- Copies a queue's resolved limits into its own hash, where its scripts can reach them on any
-- topology. This also makes it durable, if it began as a transient queue.
--
-- Keys: one queue's.
-- Arguments: the catalog's epoch and revision, the limits; its series (see store/tallies.py), or ''
--   to leave that; a name for a new life of the queue, or '' if the caller has not registered it.
-- Outcome: {'done', events}. A revision older than the one that it has changes no limits.
--include queue episode

local function join_series(q, series)
  local current = redis.call('HGET', q.keys.meta, 'series')
  if not current and ARGV[5] ~= '' then
    redis.call('HSET', q.keys.meta, 'series', series, 'life', ARGV[5])
  elseif current and current ~= series and string.find(series, '^own:') then
    local fields = redis.call('HGETALL', q.keys.meta)
    for i = 1, #fields, 2 do
      if fields[i] == 'series' or fields[i] == 'ingress' or string.find(fields[i], '^count:') then
        redis.call('HSET', q.keys.meta, 'former:' .. fields[i], fields[i + 1])
      end
    end
    redis.call('HSET', q.keys.meta, 'series', series)
  end
end

local q = open_queue(1)
-- A queue may have been deleted since the caller listed it, and only a registration brings it back.
if q.epoch or ARGV[5] ~= '' then
  set(q, 'epoch', ARGV[1])
  if ARGV[4] ~= '' then
    join_series(q, ARGV[4])
  end
  if q.ttl then
    q.ttl = nil
    redis.call('HDEL', q.keys.meta, 'ttl')
    for _, key in ipairs(expiring_keys(q)) do
      redis.call('PERSIST', key)
    end
  end
end
local version = redis.call('HMGET', q.keys.meta, 'limits_epoch', 'revision')
if version[1] ~= ARGV[1] or tonumber(version[2]) < tonumber(ARGV[2]) then
  redis.call('HSET', q.keys.meta, 'limits_epoch', ARGV[1], 'revision', ARGV[2], 'limits', ARGV[3])
  q.limits = in_force(cjson.decode(ARGV[3]))
  review_episode(q)
end
save(q)
return { 'done', events }
