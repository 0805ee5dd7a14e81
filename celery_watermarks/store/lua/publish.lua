-- Stores messages in one or more queues: all of them, or none. Scripts do not roll back, so it
-- reads every queue, then judges every queue, and only then stores.
--
-- Keys: each queue's; then, if a message has a key, this one and those of include/idempotency.lua.
--keys revocations  -- On a Cluster it is in another slot, and another key stands in its place.
--args sees_revocations:flag
--list looked_up task_id is_revoked:flag  -- Otherwise: what the caller has found there.
--args epoch idempotency_ms:number
--args node tau_ms:number  -- The producer. See include/ingress.lua.
--args beat_entry  -- The digest of the beat entry that sends, or ''.
--args will_wait:flag  -- The sender will wait for room, so a refusal is not final.
--args is_group:flag  -- The queue's `overflow` does not apply.
--args admitted:flag  -- An earlier call has judged these messages.
--args relayed:flag  -- They come from the outbox, or are replayed.
--args judge_only:flag at_maxmemory:flag
--args wants_pass:flag  -- It is one message, and publish_one.lua could store the next of its kind.
--list queues transient_ms:number maxmemory:number messages:number
--list messages id admission lane:number due:number expires:number key stored
--   Each queue's in turn.
--list flows position:number tenant keys  -- For the messages that are not plain.
--list later queue:number tenant messages:number bytes:number  -- What further calls will add.
-- Outcomes: {'stored', events, the first task's id for each duplicate and each merged repeat, pass}
--   {'refused', events, the queue's position, pass, the details of include/refusal.lua}
--     `pass` is the name under which the producer may use the queue's pass, or ''.
--   {'merged', events, position}: the queue is full, and the beat entry's last run still waits.
--   {'look up', events, task ids}: nothing is stored until it knows whether these are revoked.
--   {'again', events}: some room was made, and nothing stored.
--   {'stale', {}, position}: that queue's limits need resolving.
--include queue admission gathering enqueue ingress episode history save

local RELAYED_MS = 24 * 60 * 60 * 1000

local beat_entry = args.beat_entry ~= '' and args.beat_entry
local queues = {}

local function pass_for(q, node)
  if not args.wants_pass then
    return ''
  end
  --include pass
  local message = args.messages[1]
  return issue_pass(q, message.admission, message.flow ~= nil, args.queues[1].maxmemory) and node
    or ''
end

-- Deals with a send that passes a limit. Returns the script's outcome, or nothing if the send gets
-- in after all, in which case the queue notes why: `would_refuse`, `heads` or `beat_passes`.
local function overflow(q, send, passed)
  local limits, is_dead, is_paced = limits_of(q), passed.reason == 'dead', send.admission == 'paced'
  if limits.enforce == false and (is_dead or not is_paced) then
    q.would_refuse = true
    return nil
  end
  if is_dead or q.expiring then
    --include making_room
    local why = 'It expired while it waited, and the queue needed its place.'
    if is_dead and trim_expendable(q, passed.limit) or not is_dead and bury_expired(q, why) then
      save(q)
      return { 'again', events }
    end
  end
  local policy_applies = not (args.is_group or is_dead or is_paced)
  local is_about_room = passed.reason ~= 'wait' and passed.reason ~= 'blocked'
  if policy_applies and is_about_room and passed.can_fit and limits.overflow == 'drop-head' then
    --include drop_head
    q.heads = heads_to_drop(q, send, passed)
  end
  if q.heads or beat_entry then
    q.beat_passes = not q.heads
    return nil
  end

  --include refusal
  if is_paced then
    set(q, 'paced_at', now)
  else
    note_saturation(q, send, passed)
    if not (args.will_wait and passed.can_fit) then
      local amount = math.max(#q.incoming, send.messages)
      count_refusal(q, passed, amount, policy_applies and q.incoming[1])
      note_refused(q.keys.meta, amount, tenant_refused(send, passed),
        task_name_of(send.first.stored), args.node)
    end
  end
  local pass = pass_for(q, args.wants_pass and record_ingress(q, args.node, args.tau_ms, 0, 0))
  save(q)
  return { 'refused', events, q.position, pass, refusal_details(q, send, passed) }
end

-- Notes what tells a later send for a duplicate of this one.
local function remember_send(q, message, task_id)
  if args.relayed then
    --include recent
    redis.call('ZADD', q.keys.relayed, now + RELAYED_MS, message.id)
    forget_old(q.keys.relayed)
  end
  if message.key ~= '' then
    --include idempotency
    use_key(message.key, task_id, args.idempotency_ms)
  end
end

local function store(q, message)
  local admission = message.admission
  local is_exempt = EXEMPT[admission]
  message.credit = (is_exempt or q.beat_passes) and 'exempt'
    or (admission == 'body' or admission == 'group') and 'overdrawn'
  enqueue(q, message, is_exempt or args.relayed or q.beat_passes)
  if is_exempt and not q.ttl then
    count(q, 'exempt:' .. admission, 1)
  end
  if beat_entry then
    --include periodic
    note_run(q, beat_entry, message.id)
  end
  remember_send(q, message, task_id_of(message.stored))
end

local function merge_repeat(q, repeated)
  local is_exempt = EXEMPT[repeated.message.admission] or args.relayed
  flow_control(q).merge(q, repeated.id, repeated.task_id, repeated.message, is_exempt)
  redis.call('ZREM', q.keys.expiring, repeated.id)
  set_expiry(q, repeated.id, repeated.message.expires)
  count(q, 'merged', 1)
  remember_send(q, repeated.message, repeated.task_id)
end

attach_flows(args.messages, args.flows)
local gathered = 0
for position = 1, #args.queues do
  local q, share = open_queue(position), args.queues[position]
  if not is_current(q, args.epoch, share.transient_ms) then
    return { 'stale', {}, position }
  end
  keep_history(q)
  gather(q, share, gathered)
  queues[position], gathered = q, gathered + share.messages
end
if to_look_up[1] then
  return { 'look up', events, to_look_up }
end

for position = 1, #queues do
  local q = queues[position]
  local passed = q.send and not args.admitted and passed_limit(q, q.send)
  local outcome = passed and overflow(q, q.send, passed)
  if outcome then
    return outcome
  end
  if q.beat_passes or q.send and args.at_maxmemory then
    --include periodic
    if last_run_waits(q, beat_entry) then
      return { 'merged', events, position }
    end
  end
end
if args.judge_only then
  return { 'stored', events, {}, '' }
end

local pass
for position = 1, #queues do
  local q = queues[position]
  if q.beat_passes then
    count(q, 'exempt:beat', #q.incoming)
  elseif q.would_refuse then
    open_episode(q)
    count(q, 'would_refuse', #q.incoming)
  elseif q.heads then
    --include letters
    open_episode(q)
    for _, id in ipairs(q.heads) do
      bury(q, id, { reason = 'maxlen', starts = 0, detail = 'Dropped for a newer message.' }, true)
    end
  end
  local bytes_before = q.bytes
  for i = 1, #q.incoming do
    store(q, q.incoming[i])
  end
  local bytes = q.bytes - bytes_before
  for i = 1, #q.repeats do
    merge_repeat(q, q.repeats[i])
  end
  -- A repeat writes too, since WAIT covers only the writes of its own connection.
  count(q, 'accepted', #q.incoming)
  local node
  if q.ttl then
    --include shedding
    shed_oldest(q)
  else
    node = record_ingress(q, args.node, args.tau_ms, #q.incoming, bytes)
    if q.send and q.send.admission == 'paced' then
      record_paced(q, args.tau_ms, #q.incoming, bytes)
    end
  end
  review_episode(q)
  pass = pass_for(q, node)
  save(q)
end
return { 'stored', events, duplicates, pass }
