-- What the short scripts share that store one ready message on the strength of a pass (see
-- include/pass.lua). Anything else they decline with nothing changed, and the caller turns to
-- publish.lua.
--
-- Keys: one queue's.
--args id message admission lane:number
--args lately  -- The producer's field of `meta`. See include/ingress.lua.
-- Outcomes: 1, stored; 0, declined; the details of include/refusal.lua, refused.
--include queue plain_ready inflow

local keys, size = queue_keys(1), #args.message
local is_exempt = args.admission == 'continuation'
local pass, lately, bytes, tick, awake, front, accepted, dead_bytes, totals = unpack(redis.call(
  'HMGET', keys.meta,
  'pass', args.lately, 'bytes', 'tick', 'awake', 'front', 'count:accepted', 'dead_bytes', 'flow'))
if not (pass and lately) then
  return 0
end
local ends, calm, most, hard, hard_bytes, tenant_hard, most_dead, drain_rate =
  struct.unpack(PASS, pass)
if ends <= now or (dead_bytes or 0) + 0 > most_dead
  or redis.call('ZSCORE', keys.recent, args.id) then
  return 0
end
local held = redis.call('HLEN', keys.messages)
bytes, tick = (bytes or 0) + size, (tick or 0) + 0
local fits = held < (is_exempt and calm or most) and (is_exempt or bytes <= hard_bytes)

-- Stores the message, and returns as much of `open_queue` as its way to the ready set needs.
-- Returns nothing for a repeat.
local function store_message()
  if redis.call('HSETNX', keys.messages, args.id, args.message) == 0 then
    return nil
  elseif is_exempt then
    redis.call('HINCRBY', keys.meta, 'count:exempt:continuation', '1')
  end
  return {
    keys = keys, tick = tick, awake = awake == '1', front = (front or 1) + 0,
    changes = {
      tick = tick, bytes = bytes, ['count:accepted'] = (accepted or 0) + 1,
      [args.lately] = add_lately(lately, size), flow = nil,
    },
  }
end
