-- Says that waiters hold every slot of one of a queue's workers.
--
--keys stalled
--args worker slots leases lasts_ms
--include clock

redis.call('HSET', stalled, args.worker, digits(now) .. ' ' .. args.slots .. ' ' .. args.leases)
redis.call('PEXPIRE', stalled, args.lasts_ms)
return 1
