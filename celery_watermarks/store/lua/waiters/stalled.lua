-- Lists a queue's stalled workers, and forgets those that have stopped saying so.
--
--keys stalled
--args lasts_ms:number
-- Outcome: {worker, 'when slots leases', ...}
--include clock

local fields, live = redis.call('HGETALL', stalled), {}
for i = 1, #fields, 2 do
  if string.match(fields[i + 1], '%d+') + args.lasts_ms > now then
    table.insert(live, fields[i])
    table.insert(live, fields[i + 1])
  else
    redis.call('HDEL', stalled, fields[i])
  end
end
return live
