-- Replaces or removes an operator's override of a throttle. See include/flow/gates.lua.
--
-- Keys: one queue's.
--args digest
--args changes  -- The numbers that it changes, as JSON, or '' to remove it.
--args lasts_ms:number
-- Outcome: {'done', events, 1 if the queue has that throttle}
--include queue flow_control save

local q, field = open_queue(1), 'override:' .. args.digest
if redis.call('HEXISTS', q.keys.throttles, 'numbers:' .. args.digest) == 0 then
  return { 'done', events, 0 }
end
local ends = args.changes ~= '' and now + args.lasts_ms or now
if ends > now then
  redis.call('HSET', q.keys.throttles, field, digits(ends) .. ' ' .. args.changes)
else
  redis.call('HDEL', q.keys.throttles, field)
end
flow_control(q).review_throttle(q, args.digest, ends)
save(q)
return { 'done', events, 1 }
