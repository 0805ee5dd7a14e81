-- Bounds how many producers a queue names in its `from:<node>` fields.
--include inflow

local MOST_NODES = 64

-- A new node takes the place of the quietest, so that whoever floods the queue is always named.
-- That takes a pass over all of them, so it happens once a second at most.
local function make_room_for_node(q)
  local state = redis.call('HMGET', q.keys.meta, 'nodes', 'nodes_reviewed')
  if (tonumber(state[1]) or 0) < MOST_NODES then
    return redis.call('HINCRBY', q.keys.meta, 'nodes', 1)
  elseif (tonumber(state[2]) or 0) + 1000 > now then
    return false
  end
  local fields, quietest, lowest = redis.call('HGETALL', q.keys.meta), nil, NEVER
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 5) == 'from:' and fields[i] ~= 'from:other' then
      local _, byte_rate = struct.unpack(FLOW, (add_flow(fields[i + 1], 0, 0, 1)))
      if byte_rate < lowest then
        quietest, lowest = fields[i], byte_rate
      end
    end
  end
  set(q, 'nodes_reviewed', now)
  return quietest and redis.call('HDEL', q.keys.meta, quietest)
end
