-- Leases. A claimed message is its holder's until it lapses, at its score in `leased`, or in
-- `flow_leased` if it is under flow control. The holder proves its claim by a token, which the
-- message's delivery records. No other file names those keys.
--include delivery

-- How often a holder renews its leases, as in transport/consumer/lease_keeper.py.
local function renewal_period(lease_ms)
  return math.floor(lease_ms / 3)
end

local function start_leases(q, ids, lease_ms, are_controlled)
  local lapses_at, scored = digits(now + lease_ms), new_list()
  for i = 1, #ids do
    scored[2 * i - 1], scored[2 * i] = lapses_at, ids[i]
  end
  redis.call('ZADD', are_controlled and q.keys.flow_leased or q.keys.leased, unpack(scored))
  -- The sweep begins to watch a lease when its renewal is overdue.
  set(q, 'due_at', math.min(q.due_at, now + lease_ms - renewal_period(lease_ms)))
end

local function renew_lease(q, id, lease_ms)
  redis.call('ZADD', q.keys.leased, 'XX', now + lease_ms, id)
  redis.call('ZADD', q.keys.flow_leased, 'XX', now + lease_ms, id)
end

-- The one place where leases end: by an ack, a release, a parking, a lapse or a burial. The
-- messages still have their deliveries here. Returns how many of the ids were leased, and how many
-- of those flow control need not be told of again: plain ones, and those that it has forgotten
-- here, as it may if they `are_leaving` the queue.
local function end_leases(q, ids, are_leaving)
  local plain, controlled = redis.call('ZREM', q.keys.leased, unpack(ids)), 0
  if plain < #ids and q.flow then
    controlled = redis.call('ZREM', q.keys.flow_leased, unpack(ids))
    if are_leaving and controlled == #ids and may_go_short(q) then
      --include flow/short_forget
      if forget_short(q, ids) then
        return #ids, #ids
      end
    end
    flow_control(q).free_slots(q, ids)
  end
  return plain + controlled, plain
end

-- When a message's lease lapses, or nothing if it has none.
local function lapse_time(q, id)
  return tonumber(redis.call('ZSCORE', q.keys.leased, id)
    or redis.call('ZSCORE', q.keys.flow_leased, id))
end

-- The delivery of the message `lease.id`, unless another has claimed it since `lease.token` did.
local function claimed_delivery(q, lease)
  local delivery = read_delivery(q, lease.id)
  return delivery and delivery.token == lease.token and delivery or nil
end

-- The same, but only while that lease has not ended.
local function held_delivery(q, lease)
  return lapse_time(q, lease.id) and claimed_delivery(q, lease)
end

-- Ends a lease at its holder's wish. Returns the delivery, which the caller must put somewhere, or
-- nothing if the lease had ended already.
local function give_up_lease(q, lease)
  local delivery = claimed_delivery(q, lease)
  return delivery and end_leases(q, { lease.id }) == 1 and delivery or nil
end

local function count_leases(q)
  return redis.call('ZCARD', q.keys.leased)
    + (q.flow and redis.call('ZCARD', q.keys.flow_leased) or 0)
end

-- The id whose lease lapses first, and when.
local function first_to_lapse(q)
  local first = redis.call('ZRANGE', q.keys.leased, 0, 0, 'WITHSCORES')
  local other = q.flow and redis.call('ZRANGE', q.keys.flow_leased, 0, 0, 'WITHSCORES') or {}
  if other[1] and (not first[1] or other[2] + 0 < first[2] + 0) then
    first = other
  end
  return first[1], tonumber(first[2])
end

local function lapsed_by(q, time)
  local ids = due_by(q.keys.leased, time)
  for _, id in ipairs(q.flow and not ids[1] and due_by(q.keys.flow_leased, time) or {}) do
    ids[#ids + 1] = id
  end
  return ids
end

local function lease_sets(q)
  return q.keys.leased, q.keys.flow_leased
end

-- A page of the leases, each as its `id` and when it `lapses_at`.
local function list_leases(q, skipped, most)
  local page = {}
  for _, key in ipairs({ lease_sets(q) }) do
    local scored = #page < most
      and redis.call('ZRANGE', key, skipped, skipped + most - #page - 1, 'WITHSCORES')
    for i = 1, scored and #scored or 0, 2 do
      page[#page + 1] = { id = scored[i], lapses_at = scored[i + 1] + 0 }
    end
    skipped = math.max(skipped - redis.call('ZCARD', key), 0)
  end
  return page
end

-- The keys that hold leases, for a queue that expires as a whole.
local function lease_keys(q)
  return q.keys.leased, q.keys.deliveries
end
