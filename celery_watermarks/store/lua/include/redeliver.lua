-- What becomes of a message whose lease has ended without an ack.
--include delivery letters schedule drain

-- Gives back a message whose lease has ended, at once or when it is `due`.
local function redeliver(q, id, delivery, due)
  delivery.redelivered, delivery.exempt = true, true
  if (due or 0) > now then
    defer(q, id, delivery, due)
  else
    make_ready(q, id, delivery)
  end
  count(q, 'redelivered', 1)
end

-- Counts a start that will never be acknowledged. Returns false if that buried the message.
local function survives_start(q, id, delivery, delivery_limit)
  delivery.starts = delivery.starts + 1
  local death = { starts = delivery.starts }
  if delivery.early then
    death.reason = 'interrupted'
    death.detail = 'Its worker stopped while it ran. With acks_late off, it is not run again.'
  elseif delivery.starts >= delivery_limit and not q.ttl then
    death.reason = 'delivery_limit'
    death.detail = 'Started ' .. delivery.starts .. ' times and never acknowledged.'
  else
    return true
  end
  bury(q, id, death, true)
  count_finished(q, 'buried', 1)
  return false
end
