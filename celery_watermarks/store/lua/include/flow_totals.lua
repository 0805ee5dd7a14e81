-- What any script that touches flow control needs of it, before it loads the rest.
--include queue

-- A tenant may hold this many times the room that is left, so a lone one fills 80%, and there is
-- always some room for a newcomer.
local SHARE_OF_ROOM, LONE_SHARE = 4, 0.8

-- Writes `q.flow`, which include/queue.lua describes.
local function save_flow_totals(q)
  local flow = q.flow
  if flow.held > 0 or flow.opens_at < NEVER then
    local packed = struct.pack(FLOW_TOTALS,
      flow.held, flow.ready, flow.blocked, flow.tenanted, flow.on_credit, flow.opens_at, q.due_at)
    q.changes.flow = packed ~= flow.packed and packed or nil
  elseif flow.packed then
    redis.call('HDEL', q.keys.meta, 'flow')
  end
end
