-- What flows into a queue: the `ingress` field of `meta`, and a `from:<node>` field for each of
-- its busiest producers.
--include inflow

local function record_ingress(q, node, tau, messages, bytes)
  local field = 'from:' .. node
  local flows = redis.call('HMGET', q.keys.meta, 'ingress', field)
  if not flows[2] then
    --include ingress_nodes
    if not make_room_for_node(q) then
      field = 'from:other'
      flows[2] = redis.call('HGET', q.keys.meta, field)
    end
  end
  local ingress, after_silence = add_flow(flows[1], messages, bytes, tau)
  -- The moving average starts again at zero. Readers correct for that by its age.
  if after_silence then
    set(q, 'ingress_since', now)
  end
  set(q, 'ingress', ingress)
  set(q, field, (add_flow(flows[2], messages, bytes, tau)))
end
