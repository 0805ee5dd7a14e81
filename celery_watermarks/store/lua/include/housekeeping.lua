-- What a claim does when the queue's `due_at` has come.
--include sweep schedule revoked making_room

-- The scripts of format 1 remove a message without its entry in `expiring`.
local function forget_expiries(q)
  for _, id in ipairs(due_by(q.keys.expiring, q.held == 0 and NEVER or now)) do
    if redis.call('HEXISTS', q.keys.messages, id) == 0 then
      redis.call('ZREM', q.keys.expiring, id)
    end
  end
  set(q, 'expiring', redis.call('EXISTS', q.keys.expiring) == 1)
end

-- Returns whether some dead letters have waiters to tell.
local function keep_house(q, lease_ms, delivery_limit, may_sweep)
  local sweep_at = sweep(q, lease_ms, delivery_limit, may_sweep)
  for _, id in ipairs(due_by(q.keys.scheduled, now)) do
    promote(q, id, read_delivery(q, id))
  end
  for _, id in ipairs(q.flow and due_by(q.keys.flow_scheduled, now) or {}) do
    flow_control(q).resume(q, id)
  end
  -- A blocked message reaches no worker, which would see that it has expired.
  local has_blocked = q.flow and q.flow.blocked > 0
  if has_blocked then
    bury_expired(q, 'It expired while it waited.')
  end
  forget_old(q.keys.recent)
  forget_old(q.keys.relayed)
  if q.dead_bytes > 0 then
    forget_texts(q)
  end
  if q.expiring then
    forget_expiries(q)
  end
  if q.revoking then
    forget_revocations(q)
  end
  local untold_at = score_at(q.keys.untold, 0) or NEVER
  set(q, 'due_at', math.min(
    sweep_at,
    score_at(q.keys.scheduled, 0) or NEVER,
    q.flow and score_at(q.keys.flow_scheduled, 0) or NEVER,
    has_blocked and (score_at(q.keys.expiring, 0) or NEVER) + 1 or NEVER,
    score_at(q.keys.recent, -1) or NEVER,
    score_at(q.keys.relayed, -1) or NEVER,
    q.revoking and now + REVOKED_MS or NEVER,
    -- The caller tells them now. If it cannot, look again later rather than spin.
    untold_at > now and untold_at or now + 1000))
  return untold_at <= now
end
