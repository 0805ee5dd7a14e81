--include delivery letters

-- Ends a lease that is taken to have been a start. `certain` is false for a lapsed lease on a
-- message that shared its worker: it may never have started, or a neighbour may be to blame.
-- Such a lapse buries nothing. The message gets its last chance alone, and that leaves no doubt.
local function redeliver(q, id, delivery, delivery_limit, certain)
  if certain or not delivery.alone then
    delivery.starts = delivery.starts + 1
  end
  if certain and delivery.starts >= delivery_limit and not q.ttl then
    local detail = 'Started ' .. delivery.starts .. ' times and never acknowledged.'
    bury(q, id, { reason = 'delivery_limit', starts = delivery.starts, detail = detail }, true)
    return
  end
  if not certain and not q.ttl and delivery.starts + 1 >= delivery_limit then
    delivery.alone = true
  end
  delivery.redelivered, delivery.exempt = true, true
  redis.call('ZREM', q.keys.leased, id)
  make_ready(q, id, delivery)
  count(q, 'redelivered', 1)
end
