-- Says that a task still waits for room, and tells its worker how many of its tasks do.
--
--keys waiters
--args waiter channel lasts_ms:number
-- Outcome: how many of the worker's tasks wait.
--include clock

local lapsed = redis.call('ZCOUNT', waiters, '-inf', digits(now - args.lasts_ms))
if lapsed > 0 then
  redis.call('ZREMRANGEBYRANK', waiters, 0, lapsed - 1)
end
redis.call('ZADD', waiters, digits(now), args.waiter)
redis.call('PEXPIRE', waiters, digits(args.lasts_ms))

local count = redis.call('ZCARD', waiters)
if args.channel ~= '' then
  redis.call('PUBLISH', args.channel, count)
end
return count
