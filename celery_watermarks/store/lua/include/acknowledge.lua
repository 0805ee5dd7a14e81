--include delivery remove drain

-- ARGV holds an id and a token for each message, from `first` on. A delivery keeps its token
-- until the next claim, so a late ack still counts if nobody has claimed the message since.
local function acknowledge(q, first)
  local ids = {}
  for i = first, #ARGV, 2 do
    ids[#ids + 1] = ARGV[i]
  end
  if not ids[1] then
    return
  end
  local held, bytes = {}, 0
  for i, packed in ipairs(redis.call('HMGET', q.keys.deliveries, unpack(ids))) do
    local size, token = size_and_token(packed)
    if token == ARGV[first + 2 * i - 1] then
      held[#held + 1] = ids[i]
      bytes = bytes + size
    end
  end
  if held[1] then
    remove(q, held, bytes)
    count(q, 'acknowledged', #held)
    record_drain(q, #held)
  end
end
