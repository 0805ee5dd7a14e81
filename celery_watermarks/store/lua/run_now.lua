-- Makes a scheduled message due.
--
-- Keys: one queue's.
--args id
--args eta  -- Its ETA as the head of its envelope has it, name and all, or ''.
-- Outcome: {'done', events, 1 if it was scheduled}
--include queue schedule episode save

local q, id = open_queue(1), args.id
local message = is_scheduled(q, id) and redis.call('HGET', q.keys.messages, id)
if not message then
  return { 'done', events, 0 }
end
-- A worker would hold it until its ETA. Spaces keep its size, which several counts include.
local first, last = string.find(message, args.eta, 1, true)
if first and args.eta ~= '' then
  local blank = '"eta":null' .. string.rep(' ', #args.eta - #'"eta":null')
  redis.call('HSET', q.keys.messages, id,
    string.sub(message, 1, first - 1) .. blank .. string.sub(message, last + 1))
end
local delivery = read_delivery(q, id)
if delivery then
  delivery.due = now
  promote(q, id, delivery)
elseif q.flow then
  flow_control(q).resume(q, id)
end
review_episode(q)
save(q)
return { 'done', events, 1 }
