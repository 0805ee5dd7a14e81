-- What a claim does when the queue's `due_at` has come.
--include redeliver schedule revoked

local MOST_MOVED_AT_ONCE = 250
local SWEEP_NOTICE_MS = 600

local function due_by(key, time)
  return redis.call('ZRANGE', key, '-inf', time, 'BYSCORE', 'LIMIT', 0, MOST_MOVED_AT_ONCE)
end

-- A lease may have lapsed because Redis was away. So the claim that finds it only gives notice,
-- and a holder that lives, and has been trying to renew, gets in before the sweep.
-- Returns when leases next need looking at.
local function sweep(q, delivery_limit, may_sweep)
  local first = score_at(q.keys.leased, 0) or NEVER
  if first > now then
    return first
  end
  local noticed = tonumber(redis.call('HGET', q.keys.meta, 'lapse_noticed')) or 0
  if noticed < first then
    set(q, 'lapse_noticed', now)
    return now + SWEEP_NOTICE_MS
  elseif now < noticed + SWEEP_NOTICE_MS then
    return noticed + SWEEP_NOTICE_MS
  elseif not may_sweep then
    return now + SWEEP_NOTICE_MS
  end
  for _, id in ipairs(due_by(q.keys.leased, noticed)) do
    local delivery = read_delivery(q, id)
    if delivery then
      redeliver(q, id, delivery, delivery_limit, delivery.started_alone)
    else
      redis.call('ZREM', q.keys.leased, id)
    end
  end
  return score_at(q.keys.leased, 0) or NEVER
end

-- Returns whether some dead letters have waiters to tell.
local function keep_house(q, delivery_limit, may_sweep)
  local sweep_at = sweep(q, delivery_limit, may_sweep)
  for _, id in ipairs(due_by(q.keys.scheduled, now)) do
    promote(q, id, read_delivery(q, id))
  end
  forget_old(q.keys.recent)
  forget_old(q.keys.relayed)
  if q.revoking then
    forget_revocations(q)
  end
  local untold_at = score_at(q.keys.untold, 0) or NEVER
  set(q, 'due_at', math.min(
    sweep_at,
    score_at(q.keys.scheduled, 0) or NEVER,
    score_at(q.keys.recent, -1) or NEVER,
    score_at(q.keys.relayed, -1) or NEVER,
    q.revoking and now + REVOKED_MS or NEVER,
    -- The caller tells them now. If it cannot, look again later rather than spin.
    untold_at > now and untold_at or now + 1000))
  return untold_at <= now
end
