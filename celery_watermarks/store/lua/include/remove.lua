-- The one way out of a queue, for an ack, a burial or a purge.
--include ready lease recent

-- `bytes` is their size in all. For one that its sender scheduled, call `unschedule` first.
local function remove(q, ids, bytes)
  local leased, unknown = end_leases(q, ids, true)
  if leased < #ids then
    remove_plain(q, ids)
    redis.call('ZREM', q.keys.scheduled, unpack(ids))
  end
  if unknown < #ids and q.flow then
    flow_control(q).forget(q, ids)
  end
  resize(q, -redis.call('HDEL', q.keys.messages, unpack(ids)), -bytes)
  redis.call('HDEL', q.keys.deliveries, unpack(ids))
  if q.expiring then
    redis.call('ZREM', q.keys.expiring, unpack(ids))
  end
  remember(q, ids)
end
