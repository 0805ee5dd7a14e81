-- A queue as scripts see it: the table `q`, with its `keys` and the fields of its `meta` hash (see
-- store/keys.py). Change a field with `set`, and end with `save` from include/save.lua.
--include clock

-- Events for the caller to log and count, each as {kind, queue's position, amount, mark, detail}.
local events = {}

local function announce(q, kind, amount, mark, detail)
  events[#events + 1] = { kind, q.position, amount, mark or 0, detail or '' }
end

-- How long after `sampled_at` the next sample is due: see include/history.lua.
local HISTORY_SAMPLE_MS = 1000

-- The field `pass` of `meta`: see include/pass.lua.
local PASS = '<dddddddd'

-- The field `flow` of `meta`, which only a queue with something under flow control has. Of those
-- messages it counts all that are `held`, the `ready` and the `blocked` ones, those that are
-- `tenanted`, and those `on_credit` (see flow/tenants.lua). `opens_at` is its first timer (see
-- flow/gates.lua). `due_at` repeats the queue's, which the scripts of format 1 would put off.
local FLOW_TOTALS = '<ddddddd'

local function read_flow_totals(packed)
  local held, ready, blocked, tenanted, on_credit, opens_at, due_at = 0, 0, 0, 0, 0, NEVER, NEVER
  if packed then
    held, ready, blocked, tenanted, on_credit, opens_at, due_at = struct.unpack(FLOW_TOTALS, packed)
  end
  return {
    packed = packed, held = held, ready = ready, blocked = blocked, tenanted = tenanted,
    on_credit = on_credit, opens_at = opens_at, due_at = due_at, had_ready = ready > 0,
  }
end

local function open_queue(position)
  local keys = queue_keys(position)
  local meta = redis.call('HMGET', keys.meta,
    'epoch', 'limits', 'bytes', 'tick', 'due_at', 'awake', 'episode', 'ttl', 'revoking', 'logged',
    'paused', 'front', 'expiring', 'parking', 'dead_bytes', 'flow', 'paused_tasks', 'outflow',
    'count:acknowledged', 'buried', 'remembered', 'sampled_at')
  local flow = meta[16] and read_flow_totals(meta[16]) or nil
  return {
    position = position,
    keys = keys,
    epoch = meta[1],
    stored_limits = meta[2],
    bytes = (meta[3] or 0) + 0,
    tick = (meta[4] or 0) + 0,
    due_at = math.min((meta[5] or NEVER) + 0, flow and flow.due_at or NEVER),
    awake = meta[6] == '1',
    episode = meta[7] == '1',
    ttl = meta[8] and meta[8] + 0 or nil,
    revoking = meta[9] == '1',
    paused = meta[11] == '1',
    front = (meta[12] or 1) + 0,
    expiring = meta[13] == '1',
    parking = meta[14] == '1',
    dead_bytes = (meta[15] or 0) + 0,
    flow = flow,
    paused_tasks = meta[17],
    outflow = meta[18],
    ['count:acknowledged'] = (meta[19] or 0) + 0,
    buried = (meta[20] or 0) + 0,
    remembered = (meta[21] or 0) + 0,
    sampled_at = (meta[22] or 0) + 0,
    -- A mailbox's messages are in its log.
    held = redis.call('HLEN', keys.messages) + (meta[10] or 0),
    changes = { tick = nil, bytes = nil, awake = nil, due_at = nil, flow = nil },
  }
end

-- The limits in force. An operator's overrides are stored with them, strongest first, each as a
-- whole set of limits with the time at which it ends.
local function limits_of(q)
  if not q.limits then
    local stored = q.stored_limits and cjson.decode(q.stored_limits) or {}
    q.limits = stored
    for i = 1, stored.overrides and #stored.overrides or 0 do
      if stored.overrides[i].ends > now then
        q.limits = stored.overrides[i]
        break
      end
    end
  end
  return q.limits
end

local function set(q, field, value)
  if q[field] ~= value then
    q[field] = value
    q.changes[field] = value
  end
end

-- Writes what has been `set` to `meta`.
local function write_changes(q)
  local fields, n = new_list(), 0
  for field, value in pairs(q.changes) do
    if type(value) == 'number' and value % 1 == 0 then
      value = digits(value)
    end
    fields[n + 1], fields[n + 2], n = field, value == true and '1' or value or '0', n + 2
  end
  if n > 0 then
    redis.call('HSET', q.keys.meta, unpack(fields, 1, n))
  end
end

-- Forgets what was judged under other limits, or in an episode that is over.
local function revoke_pass(q)
  redis.call('HDEL', q.keys.meta, 'pass', 'full_at')
end

local function count(q, counter, amount)
  return redis.call('HINCRBY', q.keys.meta, 'count:' .. counter, digits(amount))
end

-- The present tick, or the next that this queue has not given out.
local function next_tick(q)
  set(q, 'tick', math.max(q.tick + 1, now * TICKS_PER_MS))
  return q.tick
end

-- False if the caller must first bring the queue's limits up to date. A queue that Celery uses
-- for replies has no limits: it becomes transient, unless it was declared as a durable one.
local function is_current(q, epoch, transient_ms)
  if transient_ms == 0 then
    return q.epoch == epoch
  end
  if not q.epoch and not q.ttl then
    set(q, 'ttl', transient_ms)
  end
  return true
end

-- A message that is due waits for a worker like any other, though no claim has moved it yet.
local function count_scheduled(q)
  return redis.call('ZCOUNT', q.keys.scheduled, now + 1, '+inf')
    + (q.flow and redis.call('ZCOUNT', q.keys.flow_scheduled, now + 1, '+inf') or 0)
end

local function depth(q)
  return limits_of(q).count_scheduled == false and q.held - count_scheduled(q) or q.held
end

local function resize(q, messages, bytes)
  q.held = q.held + messages
  set(q, 'bytes', q.held > 0 and q.bytes + bytes or 0)
end

-- Tells consumers of a new message in a lane. They claim until they find the queue empty, so while
-- they are `awake` they need no call. But a busy one may be serving another queue, because this
-- one's first message was in the lane `front`. So a message that goes ahead of that calls again,
-- and a control message always does.
-- While `q.is_quiet` it only notes that a call is owed.
local function wake(q, lane)
  if q.is_quiet then
    q.owes_call = true
    return
  end
  local is_ahead = lane and lane > 0 and lane < q.front
  if is_ahead or lane == 0 and not q.called_for_control or not q.awake then
    redis.call('PUBLISH', q.keys.meta, lane == 0 and 'control' or '')
    q.called_for_control = lane == 0
    set(q, 'awake', true)
  end
  if is_ahead then
    set(q, 'front', lane)
  end
end

-- Asks for housekeeping at a time. The first claim after `due_at` does it, so consumers must come
-- and set their alarms.
local function remind(q, at)
  if at < q.due_at then
    set(q, 'due_at', at)
    q.owes_alarm = q.is_quiet
    wake(q, 1)
  end
end

-- The score at a rank of a sorted set, or nothing.
local function score_at(key, rank)
  return tonumber(redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2])
end

local MOST_MOVED_AT_ONCE = 250

-- The first members of a sorted set whose scores are times up to this one.
local function due_by(key, time)
  return redis.call('ZRANGE', key, '-inf', time, 'BYSCORE', 'LIMIT', 0, MOST_MOVED_AT_ONCE)
end

-- A stored message starts with its task's id, behind one byte of length.
local function task_id_of(message)
  return string.sub(message, 2, 1 + (string.byte(message) or 0))
end
