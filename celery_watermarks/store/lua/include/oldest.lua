-- The id and tick of the message that has been longest in a set of ready ones, in any lane.
-- `skipped[lane]` messages at the head of each lane are passed over.
local function oldest_in(key, skipped)
  local oldest, oldest_tick, oldest_lane
  for lane = 0, LAST_LANE do
    local head = redis.call('ZRANGE', key, lane * LANE, (lane + 1) * LANE - 1, 'BYSCORE',
      'LIMIT', skipped[lane] or 0, 1, 'WITHSCORES')
    local tick = head[1] and tonumber(head[2]) % LANE
    if tick and (not oldest or tick < oldest_tick) then
      oldest, oldest_tick, oldest_lane = head[1], tick, lane
    end
  end
  return oldest, oldest_tick, oldest_lane
end
