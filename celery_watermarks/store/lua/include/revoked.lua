-- A queue's own `revoked` maps task ids to the time of their revocation. Format 1 wrote one for
-- each queue; see store/revocations.py for the one that all queues share.
--include ready

-- As long as a worker remembers one.
local REVOKED_MS = 3 * 60 * 60 * 1000

-- A revocation is also kept while any message that is older than it still waits.
local function forget_revocations(q)
  local oldest_ms = now
  for _, entry in ipairs(oldest_plain(q, LAST_LANE)) do
    oldest_ms = math.min(oldest_ms, sent_at(entry.place))
  end
  local spent = redis.call('ZCOUNT', q.keys.revoked, '-inf', oldest_ms - REVOKED_MS)
  if spent > 0 then
    redis.call('ZREMRANGEBYRANK', q.keys.revoked, 0, math.min(spent, 1000) - 1)
  end
  set(q, 'revoking', redis.call('EXISTS', q.keys.revoked) == 1)
end
