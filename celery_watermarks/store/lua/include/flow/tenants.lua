-- What each tenant holds. Its record counts its `messages` and `bytes`, how many are `scheduled`
-- and `blocked`, and how much it holds on *credit*: as `exempt_messages` and `exempt_bytes` what no mark judged,
-- and as `overdrawn_messages` and `overdrawn_bytes` what only the ceiling did. The sorted set
-- `tenants` ranks them by their messages.
--include flow/records

-- `sign` is 1 for a message that comes, and -1 for one that goes.
local function charge_tenant(q, entry, sign)
  local holding, credit = edit(q, 'h' .. entry.tenant), entry.credit
  add_to(holding, 'messages', sign)
  add_to(holding, 'bytes', sign * entry.size)
  q.flow.tenanted, q.charged[entry.tenant] = q.flow.tenanted + sign, holding
  if credit then
    add_to(holding, credit .. '_messages', sign)
    add_to(holding, credit .. '_bytes', sign * entry.size)
    q.flow.on_credit = q.flow.on_credit + sign
  end
end

local function rank_tenants(q)
  local ranked, gone, n = {}, {}, 0
  for tenant, holding in pairs(q.charged) do
    if holding.messages then
      ranked[n + 1], ranked[n + 2], n = digits(holding.messages), tenant, n + 2
    else
      gone[#gone + 1] = tenant
    end
  end
  call_in_parts('ZADD', q.keys.tenants, ranked)
  call_in_parts('ZREM', q.keys.tenants, gone)
end

local function deepest_tenants(q, most)
  return redis.call('ZRANGE', q.keys.tenants, '0', digits(most - 1), 'REV')
end

-- What a tenant has of the queue's depth, its bytes or its blocked work. `unit` is 'messages', 'bytes'
-- or 'blocked'.
local function held_by(q, tenant, unit)
  local holding = record(q, 'h' .. tenant)
  local is_counted = unit ~= 'messages' or not holding.scheduled or limits_of(q).count_scheduled ~= false
  return (holding[unit] or 0) - (is_counted and 0 or holding.scheduled)
end
