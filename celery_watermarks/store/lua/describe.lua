-- Reads a queue's state. Changes nothing.
--
-- Keys: one queue's.
--args most_tenants:number
-- Outcome: JSON of its figures, the fields of `meta`, those of `remains`, and its deepest tenants,
--   each followed by its depth. Times are in ms. The figures are those of store/statuses.py.
--include queue ready lease drain waiting facts/sample facts/runs

local q, tenants = open_queue(1), {}
local limits = limits_of(q)
local figures = {
  now = now, depth = depth(q), leased = count_leases(q), scheduled = count_scheduled(q),
  blocked = q.flow and q.flow.blocked or 0, drain_rate = drain_rate(q),
  dead = redis.call('ZCOUNT', q.keys.dead, 0, '+inf'),
}
figures.ready = q.held - figures.leased - figures.scheduled - figures.blocked

figures.oldest_age = longest_wait(q)

-- Only workers know of a failure that leaves no dead letter, and only the queue of a worker's
-- death.
local sample, runs = next_sample(q), read_runs(q, 'all')
figures.runs = runs and summarise_runs(runs)
figures.refusal_rate, figures.refused_at = per_second(sample.refusals),
  sample.refusals and sample.refusals.at
figures.death_rate, figures.dying = per_second(sample.deaths), is_long(sample.streak)

local ready = q.held > 0 and count_ready(q) or 0
local rate = ready > 0 and trusted_rate(q)
figures.expected_wait = figures.ready == 0 and 0 or rate and figures.ready / rate or nil
for _, mark in ipairs({ 'soft_wait', 'hard_wait' }) do
  figures['past_' .. mark] = limits[mark] and wait_beyond(q, limits[mark] * 1000, 1, '') ~= nil
end

figures.counted, figures.counted_bytes = figures.depth, q.bytes
if q.flow and q.flow.tenanted > 0 then
  for _, tenant in ipairs(flow_control(q).deepest_tenants(q, args.most_tenants)) do
    tenants[#tenants + 1] = tenant
    tenants[#tenants + 1] = flow_control(q).held_by(q, tenant, 'messages')
  end
  if limits.hard and q.flow.on_credit > 0 then
    figures.counted = flow_control(q).counted_use(q, limits.hard, figures.depth, 'messages',
      'overdrawn')
  end
  if limits.hard_bytes and q.flow.on_credit > 0 then
    figures.counted_bytes = flow_control(q).counted_use(q, limits.hard_bytes, q.bytes, 'bytes',
      'overdrawn')
  end
end

return {
  cjson.encode(figures), redis.call('HGETALL', q.keys.meta), redis.call('HGETALL', q.keys.remains),
  tenants,
}
