-- Records how far the holder of a message is with it, for the case that the holder dies. The acks
-- of what it has finished go first, so that those messages are not blamed for its death.
--
-- Keys: one queue's.
--args id token
--args stage  -- 'waiting', 'started', or 'early': a start that must be the message's only one.
--list acks id
-- Outcome: {'done', events, 1 if the caller still holds it}
--include lease

local keys = queue_keys(1)
if args.acks[1] then
  --include episode acknowledge history save
  local q = open_queue(1)
  keep_history(q)
  acknowledge(q, args.acks)
  sample_drain(q)
  review_episode(q)
  save(q)
end
local delivery = held_delivery({ keys = keys }, args)
if not delivery then
  return { 'done', events, 0 }
end
-- A pool's thread may record the start before the thread that read the message says 'waiting'.
if args.stage ~= 'waiting' then
  delivery.started, delivery.early = true, args.stage == 'early'
  delivery.started_at = clock[1] * 1000000 + clock[2]
elseif delivery.started_at == 0 then
  delivery.started = false
end
redis.call('HSET', keys.deliveries, args.id, pack_delivery(delivery))
return { 'done', events, 1 }
