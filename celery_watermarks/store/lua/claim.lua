-- Acknowledges finished messages, does the housekeeping that is due, and leases the next ones.
--
-- Keys: one queue's.
-- Arguments: epoch, transient ms, how many, token, lease ms, delivery limit, 1 if the caller may
--   sweep lapsed leases; then an id and a token for each acknowledgement.
-- Outcomes: {'claimed', events, next, ms until housekeeping or -1, letters to tell, messages}.
--     `next` is 'control', 'ordinary' or 'none'. Each message is an id, the message, and flags:
--     `d` redelivered, `a` alone, `r` revoked.
--   {'stale', {}}: the queue's limits need resolving.
--include usual_claim

local MOST_BYTES_AT_ONCE = 4000000

local wanted, token, lease_ends = tonumber(ARGV[3]), ARGV[4], now + ARGV[5]
local outcome = usual_claim(wanted, token, lease_ends, MOST_BYTES_AT_ONCE)
if outcome then
  return outcome
end
-- Defining a function costs as much as a command, so each is included as late as it can be.
--include queue acknowledge

-- The first `limit` ready messages, merged from both sets in order of place.
local function heads(q, limit)
  local ready = redis.call('ZRANGE', q.keys.ready, 0, limit - 1, 'WITHSCORES')
  local exempt = redis.call('ZRANGE', q.keys.exempt, 0, limit - 1, 'WITHSCORES')
  local merged, r, e = {}, 1, 1
  while #merged < limit and (ready[r] or exempt[e]) do
    local ready_place, exempt_place = tonumber(ready[r + 1]), tonumber(exempt[e + 1])
    if ready_place and (not exempt_place or ready_place < exempt_place) then
      merged[#merged + 1], r = { id = ready[r], place = ready_place, exempt = false }, r + 2
    else
      merged[#merged + 1], e = { id = exempt[e], place = exempt_place, exempt = true }, e + 2
    end
  end
  return merged
end

-- Returns the messages, and how many of the candidates it has dealt with.
local function lease(q, candidates)
  local ids = {}
  for i = 1, math.min(wanted, #candidates) do
    ids[i] = candidates[i].id
  end
  if not ids[1] then
    return {}, 0
  end
  local messages = redis.call('HMGET', q.keys.messages, unpack(ids))
  local packed = redis.call('HMGET', q.keys.deliveries, unpack(ids))
  local claimed, deliveries, leases, from_ready, from_exempt = {}, {}, {}, 0, 0
  local expiry = string.format('%d', lease_ends)
  for i, id in ipairs(ids) do
    if candidates[i].exempt then
      from_exempt = from_exempt + 1
    else
      from_ready = from_ready + 1
    end
    -- Only eviction, or a hand in the keys, leaves an id without its message.
    if messages[i] then
      local delivery = packed[i] and unpack_delivery(packed[i]) or candidates[i]
      delivery.token, delivery.size = token, #messages[i]
      deliveries[#deliveries + 1] = id
      deliveries[#deliveries + 1] = pack_delivery(delivery)
      leases[#leases + 1] = expiry
      leases[#leases + 1] = id
      local revoked = q.revoking and redis.call('ZSCORE', q.keys.revoked, task_id_of(messages[i]))
      claimed[#claimed + 1] = id
      claimed[#claimed + 1] = messages[i]
      claimed[#claimed + 1] = (delivery.redelivered and 'd' or '')
        .. (delivery.alone and 'a' or '') .. (revoked and 'r' or '')
      if delivery.alone then
        break
      end
    end
  end
  if from_ready > 0 then
    redis.call('ZREMRANGEBYRANK', q.keys.ready, 0, from_ready - 1)
  end
  if from_exempt > 0 then
    redis.call('ZREMRANGEBYRANK', q.keys.exempt, 0, from_exempt - 1)
  end
  if leases[1] then
    redis.call('HSET', q.keys.deliveries, unpack(deliveries))
    redis.call('ZADD', q.keys.leased, unpack(leases))
    set(q, 'due_at', math.min(q.due_at, lease_ends))
  end
  return claimed, from_ready + from_exempt
end

local q = open_queue(1)
if not is_current(q, ARGV[1], tonumber(ARGV[2])) then
  return { 'stale', {} }
end
acknowledge(q, 8)
local untold, is_due = false, now >= q.due_at
if is_due or q.episode then
  --include episode
  if is_due then
    --include housekeeping
    untold = keep_house(q, tonumber(ARGV[6]), ARGV[7] == '1')
  end
  review_episode(q)
end
wanted = math.min(wanted, math.ceil(MOST_BYTES_AT_ONCE * q.held / math.max(q.bytes, 1)))
local candidates = heads(q, wanted + 1)
-- A paused queue gives out control messages only.
while q.paused and candidates[1] and candidates[#candidates].place >= LANE do
  candidates[#candidates] = nil
end
local claimed, taken = lease(q, candidates)
local following = candidates[taken + 1]
if not following then
  set(q, 'awake', false)
end
save(q)
return {
  'claimed', events,
  following and (following.place < LANE and 'control' or 'ordinary') or 'none',
  q.due_at < NEVER and math.max(q.due_at - now, 0) or -1,
  untold and 1 or 0,
  claimed,
}
