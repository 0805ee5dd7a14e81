-- The overflow policy `drop-head`, which buries old messages to make room for a new one.
--include ready

local MOST_DROPPED_AT_ONCE, MOST_TENANTS_TRIED = 100, 10

-- Whose messages may go, deepest first. Nobody's go for a tenant that is deeper.
local function victims(q, send, passed)
  if not (q.flow and q.flow.tenanted > 0) then
    return { '' }
  elseif passed.tenant and (passed.cause == 'cap' or passed.unit == 'bytes') then
    return { passed.tenant }
  end
  local function depth_of(tenant)
    return tenant == '' and q.held - q.flow.tenanted
      or flow_control(q).held_by(q, tenant, 'messages')
  end
  local tenants, found = flow_control(q).deepest_tenants(q, MOST_TENANTS_TRIED), {}
  local least = depth_of(send.tenants and send.tenants[1].name or '')
  tenants[#tenants + 1] = ''
  table.sort(tenants, function(a, b) return depth_of(a) > depth_of(b) end)
  for i, tenant in ipairs(tenants) do
    found[i] = depth_of(tenant) >= least and tenant or nil
  end
  return found
end

-- The oldest of a tenant's messages that may go, oldest first.
local function droppable(q, tenant, most)
  local found = q.flow and flow_control(q).droppable_of(q, tenant, most) or {}
  for _, one in ipairs(tenant == '' and droppable_plain(q, most) or {}) do
    found[#found + 1] = one
  end
  table.sort(found, function(a, b) return a.tick < b.tick end)
  return found
end

-- The ids that must go for the send to leave the queue no further over its limits than it is, or
-- nothing if too few may go. It changes nothing.
local function heads_to_drop(q, send, passed)
  local limits = limits_of(q)
  local most = send.admission == 'body' and limits.ceiling or limits.hard
  local most_bytes = send.admission == 'body' and limits.ceiling_bytes or limits.hard_bytes
  local excess = {
    messages = most and math.min(send.messages, depth(q) + send.messages - most) or 0,
    bytes = most_bytes and math.min(send.bytes, q.bytes + send.bytes - most_bytes) or 0,
  }
  if passed.tenant then
    excess[passed.unit] = send[passed.unit]
  end
  local heads = {}
  local enough = excess.bytes > 0 and MOST_DROPPED_AT_ONCE or math.max(excess.messages, 1)
  for _, tenant in ipairs(victims(q, send, passed)) do
    for _, one in ipairs(droppable(q, tenant, math.min(enough, MOST_DROPPED_AT_ONCE))) do
      heads[#heads + 1] = one.id
      excess.messages = excess.messages - 1
      excess.bytes = excess.bytes - redis.call('HSTRLEN', q.keys.messages, one.id)
      if excess.messages <= 0 and excess.bytes <= 0 then
        return heads
      elseif #heads == MOST_DROPPED_AT_ONCE then
        return nil
      end
    end
  end
end
