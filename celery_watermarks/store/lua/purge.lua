-- Deletes some of the ready, blocked and scheduled messages. Leased ones stay with their holders.
--
-- Keys: one queue's.
--args most:number wants_task_ids:flag
-- Outcome: {'done', events, how many were deleted, their tasks' ids}
--include queue ready episode schedule remove history save

local q, ids, task_ids, bytes = open_queue(1), {}, {}, 0
if q.held > 0 then
  keep_history(q)
end
for i, entry in ipairs(list_plain(q, args.most)) do
  ids[i] = entry.id
end
for _, key in ipairs({ q.keys.scheduled, q.keys.flow_scheduled }) do
  local room = args.most - #ids
  for _, id in ipairs(room > 0 and redis.call('ZRANGE', key, 0, room - 1) or {}) do
    unschedule(q, id, read_delivery(q, id))
    ids[#ids + 1] = id
  end
end
-- Those behind others go first, or each would move up only to be deleted.
for _, prefix in ipairs(q.flow and { 'o', 'l', 'w' } or {}) do
  for _, one in ipairs(flow_control(q).list_lines(q, prefix, args.most - #ids)) do
    ids[#ids + 1] = one.id
  end
end
for i, id in ipairs(ids) do
  bytes = bytes + redis.call('HSTRLEN', q.keys.messages, id)
  if args.wants_task_ids then
    task_ids[i] = task_id_of(redis.call('HGET', q.keys.messages, id) or '')
  end
end
if ids[1] then
  remove(q, ids, bytes)
  count(q, 'purged', #ids)
  review_episode(q)
  save(q)
end
return { 'done', events, #ids, task_ids }
