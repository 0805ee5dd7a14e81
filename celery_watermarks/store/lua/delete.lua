-- Deletes a queue's keys, unless it still has messages or dead letters. Its `meta` becomes its
-- `remains` (see store/registry.py).
--
-- Keys: one queue's.
--args condition  -- 'if_empty', or 'if_idle', which also keeps a queue that is paused, or that
--   remembers a publish, a throttle's last start, an idempotency key or how far a migration got.
-- Outcome: {1 if it is gone, the fields of `remains`}
--include queue

local q = open_queue(1)

local function is_idle()
  for _, key in ipairs({ q.keys.recent, q.keys.relayed, q.keys.key_expiry }) do
    if (score_at(key, -1) or 0) > now then
      return false
    end
  end
  for _, field in ipairs(redis.call('HKEYS', q.keys.meta)) do
    if string.find(field, '^adopted:') then
      return false
    end
  end
  return not q.paused and not q.flow
end

local exists = redis.call('EXISTS', q.keys.meta) == 1
-- The remains of an earlier life are dealt with first.
local is_gone = redis.call('EXISTS', q.keys.messages, q.keys.letters, q.keys.log) == 0
  and (args.condition == 'if_empty' or is_idle())
  and (not exists or redis.call('EXISTS', q.keys.remains) == 0)
if is_gone then
  redis.call('UNLINK', q.keys.recent, q.keys.relayed, q.keys.revoked, q.keys.expiring,
    q.keys.parked, q.keys.periodic, q.keys.texts, q.keys.flow, q.keys.lines, q.keys.tenants,
    q.keys.openings, q.keys.throttles, q.keys.flow_scheduled, q.keys.history, q.keys.runs,
    q.keys.holders)
  if args.condition == 'if_idle' then
    redis.call('UNLINK', q.keys.key_tasks, q.keys.key_expiry)
  end
  if q.epoch then
    redis.call('RENAME', q.keys.meta, q.keys.remains)
  else
    redis.call('UNLINK', q.keys.meta)
  end
end
return { is_gone and 1 or 0, redis.call('HGETALL', q.keys.remains) }
