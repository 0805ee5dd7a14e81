-- Takes back the messages of holders that have died.
--include lease redeliver

local RENEWAL_MARGIN_MS = 600
local WIDEST_GAP_MS, LONGEST_SPREAD_MS = 2000, 5000

-- Messages that were running together when their worker died are all suspects. They come back one
-- after another, the last to start first, so that the next death takes the culprit and few others.
-- The fewer starts a suspect has left, the wider the gap behind it.
local function spread_out(q, suspects, delivery_limit)
  table.sort(suspects, function(a, b)
    if a.started_at ~= b.started_at then
      return a.started_at > b.started_at
    end
    return a.place < b.place
  end)
  local due = tonumber(redis.call('HGET', q.keys.meta, 'next_suspect_at')) or now
  due = math.min(math.max(due, now), now + LONGEST_SPREAD_MS)
  for _, suspect in ipairs(suspects) do
    redeliver(q, suspect.id, suspect, math.floor(due))
    local starts_to_spare = math.min(math.max(delivery_limit - suspect.starts - 1, 0), 2)
    due = due + math.min(WIDEST_GAP_MS / 4 ^ starts_to_spare, LONGEST_SPREAD_MS / #suspects)
  end
  set(q, 'next_suspect_at', math.floor(due))
end

-- Ends lapsed leases, and redelivers or buries their messages.
-- A message's first start is not recorded, which would cost every task a round trip. So its first
-- lapse is taken for a start, but buries nothing. From then on only recorded starts count.
local function take_back(q, ids, delivery_limit)
  local suspects = {}
  end_leases(q, ids)
  for _, id in ipairs(ids) do
    local delivery, is_suspect = read_delivery(q, id), false
    if delivery and delivery.started then
      is_suspect = survives_start(q, id, delivery, delivery_limit)
    elseif delivery then
      is_suspect = delivery.starts == 0 and delivery_limit <= 2 and not q.ttl
      delivery.starts, delivery.lapses = math.max(delivery.starts, 1), delivery.lapses + 1
      if not is_suspect then
        redeliver(q, id, delivery)
      end
    elseif q.flow then
      -- A late ack from a worker of format 1 removes a message without its entry.
      flow_control(q).forget(q, { id })
    end
    if is_suspect then
      delivery.id, suspects[#suspects + 1] = id, delivery
    end
  end
  if suspects[1] then
    spread_out(q, suspects, delivery_limit)
  end
end

-- Looks for lapsed leases, and takes them back.
-- A lease may look lapsed because Redis was away, or its clock has stepped. So it is swept only
-- once it has been watched for longer than a live holder takes to renew. The watch begins when a
-- renewal is overdue, and is then over by the time of the lapse.
-- Returns when leases next need looking at.
local function sweep(q, own_lease_ms, delivery_limit, may_sweep)
  local id, first = first_to_lapse(q)
  if not id then
    return NEVER
  end
  local lease_ms = (read_delivery(q, id) or {}).lease_ms or own_lease_ms
  local period = renewal_period(lease_ms)
  if first - period > now then
    return first - period
  end
  local watched_at = tonumber(redis.call('HGET', q.keys.meta, 'watched_at')) or 0
  if first > watched_at + lease_ms or watched_at > now then
    watched_at = now
    set(q, 'watched_at', now)
  end
  local sweep_at = math.max(first, watched_at + period) + RENEWAL_MARGIN_MS
  if now < sweep_at or not may_sweep then
    return now < sweep_at and sweep_at or now + RENEWAL_MARGIN_MS
  end
  local lapsed = lapsed_by(q, math.min(now, watched_at + lease_ms))
  if lapsed[1] then
    take_back(q, lapsed, delivery_limit)
  end
  id, first = first_to_lapse(q)
  return first and first - period or NEVER
end
