-- How long ready messages have waited, and how long a new one may expect to, in ms.
--include ready delivery drain

-- Since when the oldest plain message up to a lane has been ready.
local function plain_ready_since(q, last_lane)
  local since = now
  for _, entry in ipairs(oldest_plain(q, last_lane)) do
    local delivery = read_delivery(q, entry.id)
    since = math.min(since, math.max(sent_at(entry.place), delivery and delivery.due or 0))
  end
  return since
end

local function oldest_age(q)
  local since = plain_ready_since(q, LAST_LANE)
  if q.flow and q.flow.ready > 0 then
    since = math.min(since, flow_control(q).oldest_in_turns(q))
  end
  return now - since
end

-- The same, or that of a message which is due and has met no claim, or of a mailbox's first.
local function longest_wait(q)
  local due_since = math.min(score_at(q.keys.scheduled, 0) or now,
    q.flow and score_at(q.keys.flow_scheduled, 0) or now,
    tonumber(redis.call('HGET', q.keys.meta, 'logged_at')) or now)
  return math.max(now - due_since, q.held > 0 and oldest_age(q) or 0)
end

local function oldest_age_ahead(q, lane, tenant)
  local since = plain_ready_since(q, lane)
  if q.flow and q.flow.ready > 0 then
    since = math.min(since, flow_control(q).oldest_ahead(q, lane * STEPS_PER_LANE, tenant))
  end
  return now - since
end

-- Messages a ms, or nothing if there is no estimate that still holds.
local function trusted_rate(q)
  local rate, stall_ms, is_busy = busy_rate(q)
  -- Work that has waited without making the queue busy has met no claim.
  if rate and not is_busy and oldest_age_ahead(q, LAST_LANE, '') > stall_ms then
    return nil
  end
  return rate
end

-- The wait behind all that is ready. Without an estimate it is the age of the oldest.
local function backlog_wait(q)
  local ready = count_ready(q)
  local rate = ready > 0 and trusted_rate(q)
  return ready == 0 and 0 or rate and ready / rate or oldest_age(q)
end

-- The wait of a new message, if that is longer than `mark`; and whether it is an estimate.
local function wait_beyond(q, mark, lane, tenant)
  local ready = count_ready(q)
  local rate = ready > 0 and trusted_rate(q)
  if ready == 0 or rate and ready / rate <= mark then
    return nil
  end
  local wait = rate and count_ahead(q, lane, tenant) / rate or oldest_age_ahead(q, lane, tenant)
  return wait > mark and wait or nil, rate
end
