-- Acknowledges finished messages, does the housekeeping that is due, and leases the next ones.
--
-- Keys: one queue's, and:
--keys revocations  -- Left out on a Cluster, where it is in another slot.
--args epoch transient_ms:number
--args amount:number last_lane:number  -- The most messages that the caller wants, and from where.
--args idle:number  -- How many it can start at once. -1: it moves messages away, blocked ones too.
--args token lease_ms:number delivery_limit:number
--args may_sweep:flag  -- Whether it may take back lapsed leases.
--args known_tasks  -- The digests of the parked tasks that it can run, end to end.
--list acks id
-- Outcomes: {'claimed', events, the rank of the next ready message or -1, 1 if that one needs an
--     idle consumer, ms until housekeeping or a gate is due or -1, letters to tell, messages, the
--     digests of parked tasks}. A rank is a lane in steps. Each message is an id, the message, how
--     many ms it has waited, and flags: `d` redelivered, `r` revoked, `s` a suspect, `c` charged
--     with a start, `g` its grace is over, `k` held to a throttle or an ordering key.
--   {'stale', {}}: the queue's limits need resolving.
--include queue ready lease acknowledge drain save

local MOST_BYTES_AT_ONCE = 4000000
local MOST_UNCHARGED_LAPSES = 2

local q = open_queue(1)
local claim = {
  last_lane = args.last_lane, idle = args.idle < 0 and NEVER or args.idle,
  is_forced = args.idle < 0,
  token = args.token, lease_ms = args.lease_ms, count = 0, lost = 0, most = 0, is_full = false,
}
-- The reply's messages, the deliveries to write, and the ids that are plain and that are not.
local claimed, deliveries, plain = new_list(), new_list(), new_list()
local controlled = q.flow and new_list() or {}
local may_be_revoked

function claim.is_revoked(message)
  if may_be_revoked == nil then
    may_be_revoked = q.revoking or revocations ~= nil and redis.call('EXISTS', revocations) == 1
  end
  return may_be_revoked and (revocations and redis.call('ZSCORE', revocations, task_id_of(message))
    or q.revoking and redis.call('ZSCORE', q.keys.revoked, task_id_of(message)))
end

function claim.read(ids)
  return redis.call('HMGET', q.keys.messages, unpack(ids)),
    redis.call('HMGET', q.keys.deliveries, unpack(ids))
end

-- The flags of a message that has been claimed or scheduled before.
local function history_flags(delivery)
  return (delivery.redelivered and 'd' or '') .. (delivery.starts > 0 and 's' or '')
    .. (delivery.started and 'c' or '')
    .. (delivery.grace_ends > 0 and delivery.grace_ends <= now and 'g' or '')
end

function claim.accept(id, entry, message, earlier)
  local delivery = earlier and unpack_delivery(earlier)
  local flags = (entry.gates or entry.order) and 'k' or ''
  -- A message that its holders keep losing before it starts may not fit in their connection's
  -- buffer, or reading it may kill them. So it is handed out alone, and counts as started until
  -- its holder says that it has read it.
  local goes_alone = delivery and delivery.lapses >= MOST_UNCHARGED_LAPSES
  if claim.is_full or goes_alone and claim.count > 0 then
    return false
  elseif delivery then
    delivery.token, delivery.lease_ms, delivery.size = args.token, args.lease_ms, #message
    delivery.started, delivery.started_at, delivery.claimed_at = goes_alone, 0, now
    flags = flags .. history_flags(delivery)
  end
  local n, ids = claim.count + 1, entry.rank and controlled or plain
  ids[#ids + 1], deliveries[2 * n - 1] = id, id
  deliveries[2 * n] = delivery and pack_delivery(delivery) or first_delivery(entry, #message, claim)
  local sent, due = entry.place % LANE / TICKS_PER_MS, entry.due or delivery and delivery.due or 0
  claimed[4 * n - 3], claimed[4 * n - 2], claimed[4 * n - 1] = id, message,
    now - (due > sent and due or sent)
  claimed[4 * n] = (entry.revoked or claim.is_revoked(message)) and flags .. 'r' or flags
  claim.count, claim.is_full = n, goes_alone or n == claim.most
  return true
end

if not is_current(q, args.epoch, args.transient_ms) then
  return { 'stale', {} }
end
if q.held > 0 and math.abs(now - q.sampled_at) >= HISTORY_SAMPLE_MS then
  --include history
  keep_history(q)
end
-- Most messages that flow control lets go here are taken here, and need wake nobody.
q.is_quiet = q.flow ~= nil
acknowledge(q, args.acks)
q.is_quiet = false

claim.most = math.min(args.amount, math.ceil(MOST_BYTES_AT_ONCE * q.held / math.max(q.bytes, 1)))
claim.is_full = claim.most == 0
local is_due, has_untold, parked = now >= q.due_at, false, {}
if is_due then
  --include housekeeping
  has_untold = keep_house(q, args.lease_ms, args.delivery_limit, args.may_sweep)
end
if q.parking and not q.paused then
  --include parking
  unpark(q, args.known_tasks, claim.most)
  parked = parked_digests(q)
end
if is_due or q.episode or q.parking then
  --include episode
  review_episode(q)
end

q.is_quiet = true
local following, needs_idle = take_ready(q, claim)
q.is_quiet = false
if following and q.owes_call or q.owes_alarm then
  wake(q, following)
end
if claim.count > 0 then
  redis.call('HSET', q.keys.deliveries, unpack(deliveries))
end
if plain[1] then
  start_leases(q, plain, args.lease_ms, false)
end
if controlled[1] then
  start_leases(q, controlled, args.lease_ms, true)
end
-- Only eviction, or someone editing the keys, leaves an id without its message.
if claim.lost > 0 then
  announce(q, 'lost', claim.lost)
end
sample_drain(q, following ~= nil)
save(q)

local due_at = math.min(q.due_at, q.flow and q.flow.opens_at or NEVER)
return {
  'claimed', events, following and following * STEPS_PER_LANE or -1, needs_idle and 1 or 0,
  due_at < NEVER and math.max(due_at - now, 0) or -1, has_untold and 1 or 0, claimed, parked,
}
