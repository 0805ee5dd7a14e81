-- What flows into a queue: the `ingress` field of `meta`, and for each of its busiest producers a
-- `from:<node>` field, and a `lately:<node>` field that is not yet in either (see
-- include/inflow.lua).
--include inflow

-- Returns the name under which the node is counted.
local function record_ingress(q, node, tau, messages, bytes)
  local ingress, own, lately = unpack(redis.call('HMGET', q.keys.meta,
    'ingress', 'from:' .. node, 'lately:' .. node))
  if not own then
    --include ingress_nodes
    local has_room, evicted = make_room_for_node(q, tau)
    ingress = evicted and catch_up(ingress, tau, evicted) or ingress
    if not has_room then
      node = 'other'
      own, lately = unpack(redis.call('HMGET', q.keys.meta, 'from:other', 'lately:other'))
    end
  end
  if lately then
    ingress, own = catch_up(ingress, tau, lately), catch_up(own, tau, lately)
  end
  local after_silence
  ingress, after_silence = add_inflow(ingress, tau, messages, bytes, now)
  -- The moving average starts again at zero. Readers correct for that by its age.
  if after_silence then
    set(q, 'ingress_since', now)
  end
  set(q, 'ingress', ingress)
  set(q, 'from:' .. node, (add_inflow(own, tau, messages, bytes, now)))
  set(q, 'lately:' .. node, struct.pack(LATELY, 0, 0, now))
  return node
end

-- The part of `ingress` that waits for room, and so can never fill the queue.
local function record_paced(q, tau, messages, bytes)
  set(q, 'paced', (add_inflow(redis.call('HGET', q.keys.meta, 'paced'), tau, messages, bytes, now)))
end
