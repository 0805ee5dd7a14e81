-- Sets throttles' numbers, unless a worker that started later has. See include/flow/gates.lua.
--
-- Keys: one queue's.
--args stamp:number  -- When the worker started.
--list throttles digest numbers is_expected:flag  -- One that is not is only kept up to date.
-- Outcome: {'done', events}
--include queue flow_control save

local q = open_queue(1)
for _, throttle in ipairs(args.throttles) do
  local numbers, stamp = 'numbers:' .. throttle.digest, 'stamp:' .. throttle.digest
  local stored = redis.call('HMGET', q.keys.throttles, numbers, stamp)
  if (stored[1] or throttle.is_expected) and (stored[2] or 0) + 0 <= args.stamp then
    redis.call('HSET', q.keys.throttles, numbers, throttle.numbers, stamp, digits(args.stamp))
    if q.flow and stored[1] ~= throttle.numbers then
      flow_control(q).review_throttle(q, throttle.digest)
    end
  end
end
save(q)
return { 'done', events }
