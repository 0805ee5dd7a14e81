-- The commonest publish: one plain message that is ready, with no idempotency key and no expiry. It
-- is a short twin of publish.lua, kept because it saves a tenth of a whole task
-- (benchmarks/single_send.py).
--include with_pass

if not fits then
  if held < hard or drain_rate < 0 or totals or args.admission ~= 'ordinary'
    or redis.call('HEXISTS', keys.messages, args.id) == 1
    or redis.call('ZCOUNT', keys.expiring, '-inf', digits(now)) > 0 then
    return 0
  end
  redis.call('HINCRBY', keys.meta, 'count:refused', '1')
  --include pausing facts/refused
  redis.call('HSET', keys.meta, 'full_at', digits(now))
  note_refused(keys.meta, 1, nil, task_name_of(args.message),
    string.sub(args.lately, #'lately:' + 1))
  return { 'hard', held, hard, 1, 'messages', held, 1, tostring(drain_rate), '', '' }
end
local q = store_message()
if not q then
  return 0
end
add_plain(q, args.id, { place = new_place(q, args.lane), exempt = is_exempt })
write_changes(q)
return 1
