-- Removes the messages that workers have finished.
--include remove drain

-- An ack counts whoever holds the message by now, since the work is done. If it came so late that
-- the message was buried, it deletes the letter.
local function acknowledge(q, ids)
  if not ids[1] then
    return
  end
  local deliveries = redis.call('HMGET', q.keys.deliveries, unpack(ids))
  local held, seen, bytes = new_list(), {}, 0
  for i = 1, #ids do
    local id = ids[i]
    -- A worker may have run one message twice, under two leases.
    if deliveries[i] and not seen[id] then
      held[#held + 1], seen[id], bytes = id, true, bytes + size_in(deliveries[i])
    elseif not deliveries[i] and redis.call('HEXISTS', q.keys.letters, id) == 1 then
      --include delete_letter
      delete_letter(q, id)
    end
  end
  if held[1] then
    remove(q, held, bytes)
    count_finished(q, 'count:acknowledged', #held)
  end
end
