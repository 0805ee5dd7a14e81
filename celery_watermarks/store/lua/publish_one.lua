-- The commonest publish: one ready message with no idempotency key and no expiry. It is a short
-- twin of publish.lua, kept because it saves a tenth of a whole task (benchmarks/single_send.py).
--
-- It stores the message, or refuses it where that only has to be counted. Anything else it declines
-- with nothing changed, and the caller turns to publish.lua.
--
-- Keys: one queue's.
--args epoch id message admission lane:number maxmemory:number
--args flow_field tau_ms:number  -- The producer's field of `meta`. See include/ingress.lua.
-- Outcomes: 1, stored; 0, declined; the details of include/refusal.lua, refused.
--include queue ready admission inflow

local keys, id, size = queue_keys(1), args.id, #args.message
local epoch, limits, bytes, tick, awake, front, episode, expiring, dead_bytes,
  accepted, ingress, flow, controlled, paused_tasks = unpack(redis.call('HMGET', keys.meta,
  'epoch', 'limits', 'bytes', 'tick', 'awake', 'front', 'episode', 'expiring', 'dead_bytes',
  'count:accepted', 'ingress', args.flow_field, 'flow', 'paused_tasks'))
if epoch ~= args.epoch or controlled or paused_tasks or redis.call('ZSCORE', keys.recent, id) then
  return 0
end
-- As much of `open_queue` as admission and the ready set need.
local q = {
  keys = keys, stored_limits = limits, held = redis.call('HLEN', keys.messages),
  bytes = (bytes or 0) + 0, dead_bytes = (dead_bytes or 0) + 0,
  tick = (tick or 0) + 0, awake = awake == '1', front = (front or 1) + 0,
}
limits = limits_of(q)
if episode ~= '1' and q.held + 1 >= (limits.soft or limits.hard or NEVER) or limits.soft_wait
  or limits.hard_wait then
  return 0
end

local is_exempt = EXEMPT[args.admission]
local send = {
  admission = args.admission, messages = 1, bytes = size, maxmemory = args.maxmemory,
}
local passed = not is_exempt and passed_limit(q, send)
if passed then
  if passed.reason == 'dead' or episode ~= '1' or limits.overflow ~= 'reject-publish'
    or not limits.enforce or redis.call('HEXISTS', keys.messages, id) == 1
    or expiring == '1' and redis.call('ZCOUNT', keys.expiring, '-inf', now) > 0 then
    return 0
  end
  --include refusal
  count(q, 'refused', 1)
  q = open_queue(1)
  return { refusal_details(q, send, passed) }
end

local new_ingress, after_silence = add_flow(ingress, 1, size, args.tau_ms)
if after_silence or not flow or redis.call('HSETNX', keys.messages, id, args.message) == 0 then
  return 0
end
q.changes = {
  bytes = q.bytes + size, ['count:accepted'] = (accepted or 0) + 1, tick = q.tick,
  ingress = new_ingress, [args.flow_field] = (add_flow(flow, 1, size, args.tau_ms)),
}
add_plain(q, id, { place = new_place(q, args.lane), exempt = is_exempt })
if is_exempt then
  count(q, 'exempt:' .. args.admission, 1)
end
write_changes(q)
return 1
