-- Appends an envelope, unless its key has been used or the mailbox is full.
--
-- Keys: one mailbox's.
--args envelope admission
--args key key_ms:number  -- Its idempotency key, and how long to remember that.
--args first_serial:number  -- Used if the mailbox is new.
--args node tau_ms:number  -- The producer. See include/ingress.lua.
--args maxmemory:number
-- Outcomes: {'stored', notes, cursor}
--   {'refused', notes, the details of include/refusal.lua}
--include mailbox_use mailbox_memory admission ingress history

local envelope, key, admission = args.envelope, 'sent:' .. args.key, args.admission

local q = use_mailbox()
if not q then
  return { 'stale', {}, 0 }
end

keep_history(q)

local earlier = recall(q, key)
if earlier then
  -- WAIT covers only what its own connection wrote, so a repeat must write something too.
  count(q, 'repeated', 1)
  return finish(q, 'stored', earlier)
end

local exempt = EXEMPT[admission]
-- A mailbox has no ceiling, so it judges a task's send by the hard marks too.
local send = {
  admission = 'ordinary', messages = 1, bytes = #envelope, maxmemory = args.maxmemory,
  ignores_dead = admission ~= 'ordinary',
}
local passed = not exempt and passed_limit(q, send)
if passed and passed.reason == 'dead' then
  --include making_room
  if trim_expendable(q, passed.limit) then
    q.dead_bytes = tonumber(redis.call('HGET', q.keys.meta, 'dead_bytes')) or 0
    passed = passed_limit(q, send)
  end
end
if passed then
  --include refusal
  note_saturation(q, send, passed)
  if limits_of(q).enforce ~= false then
    local message = admission == 'ordinary' and { id = args.key, stored = '\0' .. envelope }
    count_refusal(q, passed, 1, message)
    note_refused(q.keys.meta, 1, nil, nil, args.node)
    return finish(q, 'refused', refusal_details(q, send, passed))
  end
  count(q, 'would_refuse', 1)
end

if q.first == 0 then
  set(q, 'first_at', now)
  set(q, 'first', args.first_serial)
end
set(q, 'last_at', math.max(q.last_at, now))
set(q, 'last', math.max(q.last + 1, q.first))
local cursor = string.format('%d-%d', q.last_at, q.last)
redis.call('XADD', q.keys.log, cursor, 'e', envelope)
resize_log(q, 1, #envelope)
memorize(q, key, cursor, args.key_ms)
count(q, 'accepted', 1)
record_ingress(q, args.node, args.tau_ms, 1, #envelope)
if exempt then
  count(q, 'exempt:' .. admission, 1)
end
wake(q)
return finish(q, 'stored', cursor)
