-- Takes a worker's report on one queue: the runs that have ended, and which leases it has started.
--
-- Keys: one queue's.
--args holder  -- What its tokens start with. See store/facts/holders.py.
--args serial  -- Tells this report from the holder's last.
--args state  -- The JSON of its name and its starts, which only Python reads.
--args period_ms:number
--args all  -- The JSON of the sum of `tasks`, or '' if there are none.
--list tasks name ended  -- `ended` is JSON: see `add_runs` in include/facts/runs.lua.
--
-- The hash `holders` has each one's last report, as `<when> <serial> <state>`.
--include queue history facts/runs facts/points

local MOST_TASKS = 100
local EVICTED_AFTER_MS = 10 * 60 * 1000

local q = open_queue(1)
if not q.epoch or string.match(redis.call('HGET', q.keys.holders, args.holder) or '',
  ' (%w+)') == args.serial then
  return
end
redis.call('HSET', q.keys.holders, args.holder,
  table.concat({ digits(now), args.serial, args.state }, ' '))
keep_history(q)
if args.all == '' then
  return
end

-- The records that have been idle for long enough to give up their places, the longest last.
local function list_idle()
  local fields, idle = redis.call('HGETALL', q.keys.runs), {}
  for i = 1, #fields, 2 do
    local at = cmsgpack.unpack(fields[i + 1]).at
    if now - at > EVICTED_AFTER_MS and fields[i] ~= 'all' then
      idle[#idle + 1] = { field = fields[i], at = at }
    end
  end
  table.sort(idle, function(a, b) return a.at > b.at end)
  return idle
end

local all, newcomers, idle = cjson.decode(args.all), {}, nil
add_runs(q, 'all', all, args.period_ms)
add_waits(q, all.waits)
if all.failed > 0 then
  count(q, 'failed', all.failed)
end
for _, task in ipairs(args.tasks) do
  if redis.call('HEXISTS', q.keys.runs, 'task:' .. task.name) == 1 then
    add_runs(q, 'task:' .. task.name, cjson.decode(task.ended), args.period_ms)
  else
    newcomers[#newcomers + 1] = task
  end
end
for _, task in ipairs(newcomers) do
  if redis.call('HLEN', q.keys.runs) > MOST_TASKS then
    idle = idle or list_idle()
    if not idle[1] then
      break
    end
    redis.call('HDEL', q.keys.runs, table.remove(idle).field)
  end
  add_runs(q, 'task:' .. task.name, cjson.decode(task.ended), args.period_ms)
end
