-- The plain messages that are ready. Only include/ready.lua and flow control use this file.
--
-- A place is a lane and a tick. Lane 0 is for control messages, and lanes 1 to 10 for Celery's
-- priorities. Exempt messages are in the sorted set `exempt` and the others in `ready`, so that
-- `drop-head` never has to scan past what it may not drop.
--include queue

local LAST_LANE = 10
-- As in records.py. A message in a lane between two whole ones is under flow control.
local STEPS_PER_LANE = 128

-- The place at the end of a lane.
local function new_place(q, lane)
  return math.ceil(lane) * LANE + next_tick(q)
end

-- The place of a message of the same age that goes ahead of all ordinary work.
local function urgent_place(place)
  return place % LANE
end

local function lane_of(place)
  return math.floor(place / LANE)
end

-- When the message in a place was sent, in ms.
local function sent_at(place)
  return place % LANE / TICKS_PER_MS
end

local function add_plain(q, id, entry)
  redis.call('ZADD', entry.exempt and q.keys.exempt or q.keys.ready, digits(entry.place), id)
  wake(q, lane_of(entry.place))
end

-- Ids that are not ready are passed over.
local function remove_plain(q, ids)
  redis.call('ZREM', q.keys.ready, unpack(ids))
  redis.call('ZREM', q.keys.exempt, unpack(ids))
end

-- Removes the first `taken` of the entries that `list_plain` has given from the front.
local function remove_first_plain(q, entries, taken)
  local exempt = 0
  for i = 1, taken do
    exempt = exempt + (entries[i].exempt and 1 or 0)
  end
  if exempt > 0 then
    redis.call('ZREMRANGEBYRANK', q.keys.exempt, '0', digits(exempt - 1))
  end
  if taken > exempt then
    redis.call('ZREMRANGEBYRANK', q.keys.ready, '0', digits(taken - exempt - 1))
  end
end

-- For a queue with something under flow control.
local function has_plain(q)
  return q.held ~= q.flow.held and redis.call('EXISTS', q.keys.ready, q.keys.exempt) > 0
end

local function plain_place(q, id)
  return tonumber(redis.call('ZSCORE', q.keys.ready, id) or redis.call('ZSCORE', q.keys.exempt, id))
end

-- The first `most` entries, each with its `id`, from the front or from behind the place `after`.
local function list_plain(q, most, after)
  local function head_of(key)
    if after then
      return redis.call('ZRANGE', key, '(' .. digits(after), '+inf', 'BYSCORE', 'LIMIT', 0, most,
        'WITHSCORES')
    end
    return redis.call('ZRANGE', key, '0', digits(most - 1), 'WITHSCORES')
  end
  local ready, exempt = head_of(q.keys.ready), head_of(q.keys.exempt)
  local entries, r, e = new_list(), 1, 1
  for i = 1, math.min(most, (#ready + #exempt) / 2) do
    if not exempt[e] or ready[r] and ready[r + 1] + 0 < exempt[e + 1] + 0 then
      entries[i], r = { id = ready[r], place = ready[r + 1] + 0, exempt = false }, r + 2
    else
      entries[i], e = { id = exempt[e], place = exempt[e + 1] + 0, exempt = true }, e + 2
    end
  end
  return entries
end

-- How many are in the lanes before this one.
local function count_plain_before(q, lane)
  local last = digits(math.ceil(lane) * LANE - 1)
  return redis.call('ZCOUNT', q.keys.ready, '0', last)
    + redis.call('ZCOUNT', q.keys.exempt, '0', last)
end

-- The first entry of each lane of one of the two sets, up to a lane.
local function lane_heads(key, last_lane)
  local heads, lane = {}, 0
  while lane <= last_lane do
    local head = redis.call('ZRANGE', key, digits(lane * LANE),
      digits((math.floor(last_lane) + 1) * LANE - 1), 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    if not head[1] then
      break
    end
    heads[#heads + 1] = { id = head[1], place = head[2] + 0 }
    lane = lane_of(head[2] + 0) + 1
  end
  return heads
end

-- A few entries, among which is the one that was sent first of those up to a lane.
local function oldest_plain(q, last_lane)
  local entries = lane_heads(q.keys.ready, last_lane)
  for _, entry in ipairs(lane_heads(q.keys.exempt, last_lane)) do
    entries[#entries + 1] = entry
  end
  return entries
end

-- The oldest `most` that `drop-head` may drop, each as its `id` and `tick`, in no order.
local function droppable_plain(q, most)
  local found = {}
  for _, head in ipairs(lane_heads(q.keys.ready, LAST_LANE)) do
    local last = digits((lane_of(head.place) + 1) * LANE - 1)
    local scored = redis.call('ZRANGE', q.keys.ready, digits(head.place), last, 'BYSCORE',
      'LIMIT', 0, most, 'WITHSCORES')
    for i = 1, #scored, 2 do
      found[#found + 1] = { id = scored[i], tick = scored[i + 1] % LANE }
    end
  end
  return found
end

-- The keys that hold the set, for a queue that expires as a whole.
local function ready_keys(q)
  return q.keys.ready, q.keys.exempt
end
