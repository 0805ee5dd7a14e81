-- Copies a queue's resolved limits into its own hash, where its scripts can reach them on any
-- topology. This also makes it durable, if it began as a transient queue.
--
-- Keys: one queue's.
--args epoch revision limits  -- The catalog's, and the limits as JSON.
--args paused_tasks  -- See include/pausing.lua.
--args series  -- See store/tallies.py. '' leaves it as it is.
--args life  -- A name for a new life of the queue, or '' if the caller has not registered it.
-- Outcome: {'done', events}. A revision older than the one that it has changes no limits.
--include queue episode save

local function join_series(q, series)
  local current = redis.call('HGET', q.keys.meta, 'series')
  if not current and args.life ~= '' then
    redis.call('HSET', q.keys.meta, 'series', series, 'life', args.life)
  elseif current and current ~= series and string.find(series, '^own:') then
    local fields = redis.call('HGETALL', q.keys.meta)
    for i = 1, #fields, 2 do
      if fields[i] == 'series' or fields[i] == 'ingress' or string.find(fields[i], '^count:')
        or string.find(fields[i], '^lately:') then
        redis.call('HSET', q.keys.meta, 'former:' .. fields[i], fields[i + 1])
      end
    end
    redis.call('HSET', q.keys.meta, 'series', series)
  end
end

local function set_paused_tasks(q, gates)
  local before = q.paused_tasks or ''
  q.paused_tasks = gates ~= '' and gates
  if q.paused_tasks then
    redis.call('HSET', q.keys.meta, 'paused_tasks', gates)
  else
    redis.call('HDEL', q.keys.meta, 'paused_tasks')
  end
  if q.flow then
    for at = 1, #before, GATE_LENGTH do
      flow_control(q).edit_gate(q, string.sub(before, at, at + GATE_LENGTH - 1))
    end
    flow_control(q).open_gates(q)
  end
end

local q = open_queue(1)
-- A queue may have been deleted since the caller listed it, and only a registration brings it back.
if q.epoch or args.life ~= '' then
  set(q, 'epoch', args.epoch)
  if args.series ~= '' then
    join_series(q, args.series)
  end
  if q.ttl then
    q.ttl = nil
    redis.call('HDEL', q.keys.meta, 'ttl')
    on_transient_keys(q, 'PERSIST')
  end
end
local version = redis.call('HMGET', q.keys.meta, 'limits_epoch', 'revision')
-- The same revision is written again, since an older release leaves out what it does not know.
if version[1] ~= args.epoch or tonumber(version[2]) <= tonumber(args.revision) then
  redis.call('HSET', q.keys.meta, 'limits_epoch', args.epoch, 'revision', args.revision,
    'limits', args.limits)
  if args.limits ~= q.stored_limits or args.paused_tasks ~= '' then
    revoke_pass(q)
  end
  q.stored_limits, q.limits = args.limits, nil
  if args.paused_tasks ~= (q.paused_tasks or '') then
    set_paused_tasks(q, args.paused_tasks)
  end
  review_episode(q)
end
save(q)
return { 'done', events }
