-- Bounds how many producers a queue names in its `from:<node>` fields.
--include inflow

local MOST_NODES = 64

-- A new node takes the place of the quietest, so that whoever floods the queue is always named.
-- That takes a pass over all of them, so it happens once a second at most. Returns whether there is
-- room, and what the node that made it had sent lately.
local function make_room_for_node(q, tau)
  local state = redis.call('HMGET', q.keys.meta, 'nodes', 'nodes_reviewed')
  if (tonumber(state[1]) or 0) < MOST_NODES then
    return redis.call('HINCRBY', q.keys.meta, 'nodes', 1)
  elseif (tonumber(state[2]) or 0) + 1000 > now then
    return false
  end
  local listed, meta, quietest, lowest = redis.call('HGETALL', q.keys.meta), {}, nil, NEVER
  for i = 1, #listed, 2 do
    meta[listed[i]] = listed[i + 1]
  end
  for field, inflow in pairs(meta) do
    local node = field ~= 'from:other' and string.match(field, '^from:(.*)$')
    if node then
      inflow = meta['lately:' .. node] and catch_up(inflow, tau, meta['lately:' .. node]) or inflow
      local _, byte_rate = struct.unpack(INFLOW, (add_inflow(inflow, tau, 0, 0, now)))
      if byte_rate < lowest then
        quietest, lowest = node, byte_rate
      end
    end
  end
  set(q, 'nodes_reviewed', now)
  if quietest then
    redis.call('HDEL', q.keys.meta, 'from:' .. quietest, 'lately:' .. quietest)
    return true, meta['lately:' .. quietest]
  end
end
