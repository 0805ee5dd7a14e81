-- Reads a queue's state. Changes nothing.
--
-- Keys: one queue's.
-- Outcome: {depth, ready, leased, scheduled, dead, oldest age in ms, the time in ms, drain rate,
--   the fields of `meta`, those of `remains`}
--include queue delivery drain oldest

local q = open_queue(1)

-- A message that is due waits for a worker like any other, though no claim has moved it yet.
local scheduled = redis.call('ZCOUNT', q.keys.scheduled, now + 1, '+inf')
local leased = redis.call('ZCARD', q.keys.leased)

local ready_since = math.min(score_at(q.keys.scheduled, 0) or now, now)
for _, key in ipairs(q.held > 0 and { q.keys.ready, q.keys.exempt } or {}) do
  local id, tick = oldest_in(key, {})
  if id then
    local delivery = read_delivery(q, id)
    ready_since = math.min(ready_since, math.max(tick / TICKS_PER_MS, delivery and delivery.due or 0))
  end
end

ready_since = math.min(ready_since, tonumber(redis.call('HGET', q.keys.meta, 'logged_at')) or now)

return {
  depth(q), q.held - leased - scheduled, leased, scheduled,
  redis.call('ZCOUNT', q.keys.dead, 0, '+inf'), now - ready_since, now, tostring(drain_rate(q)),
  redis.call('HGETALL', q.keys.meta), redis.call('HGETALL', q.keys.remains),
}
