-- Stores a batch from a stock broker, past every mark, at most once.
--
-- The queue remembers the last batch of each source. A caller that knew this, and afterwards saw
-- its batch in the source's journal, cannot be holding one that was stored before.
--
-- Keys: one queue's.
--args epoch source
--args last_batch batch  -- The source's last batch as the caller knows it, and this one.
--list messages id lane:number due:number expires:number stored reason detail
--list flows position:number tenant keys  -- For the messages that are not plain.
-- A message with a reason is buried.
-- Outcomes: {'stored', events, 1 unless it was stored already}
--   {'behind', {}, the last batch}: the caller must look at the journal again.
--   {'stale', {}}: the queue's limits need resolving.
--include queue episode letters enqueue save

local q = open_queue(1)
if not is_current(q, args.epoch, 0) then
  return { 'stale', {} }
end
local field = 'adopted:' .. args.source
local last = redis.call('HGET', q.keys.meta, field) or ''
if last ~= args.last_batch and last ~= args.batch then
  return { 'behind', {}, last }
end

-- A repeat writes too, since WAIT covers only the writes of its own connection.
redis.call('HSET', q.keys.meta, field, args.batch)
if last == args.batch then
  return { 'stored', events, 0 }
end
local placed = 0
attach_flows(args.messages, args.flows)
for _, message in ipairs(args.messages) do
  if message.reason == '' then
    message.credit = 'exempt'
    enqueue(q, message, true)
    placed = placed + 1
  else
    write_letter(q, message.id, message.stored,
      { reason = message.reason, detail = message.detail, starts = 0 })
  end
end
count(q, 'accepted', placed)
review_episode(q)
save(q)
return { 'stored', events, 1 }
