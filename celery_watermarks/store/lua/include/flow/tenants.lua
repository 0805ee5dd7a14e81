-- What each tenant holds. Its record counts its `messages` and `bytes`, how many are `scheduled`
-- and `blocked`, and how much it holds on *credit*: as `exempt_messages` and `exempt_bytes` what no
-- mark judged, and as `overdrawn_messages` and `overdrawn_bytes` what only the ceiling did. The
-- sorted set `tenants` ranks them by their messages, which it rounds down once they are many, so
-- that it seldom changes.
--include flow/records

local EXACTLY_RANKED, RANK_STEP = 64, 16

-- `sign` is 1 for a message that comes, and -1 for one that goes.
local function charge_tenant(q, entry, sign)
  local holding, credit = edit(q, 'h' .. entry.tenant), entry.credit
  q.charged[entry.tenant] = q.charged[entry.tenant] or holding.messages or 0
  add_to(holding, 'messages', sign)
  add_to(holding, 'bytes', sign * entry.size)
  q.flow.tenanted = q.flow.tenanted + sign
  if credit then
    add_to(holding, credit .. '_messages', sign)
    add_to(holding, credit .. '_bytes', sign * entry.size)
    q.flow.on_credit = q.flow.on_credit + sign
  end
end

local function rank_tenant(q, tenant, before, messages)
  local step = math.min(messages, before) < EXACTLY_RANKED and 1 or RANK_STEP
  if messages == 0 then
    redis.call('ZREM', q.keys.tenants, tenant)
  elseif messages - messages % step ~= before - before % step then
    redis.call('ZADD', q.keys.tenants, digits(messages - messages % step), tenant)
  end
end

local function deepest_tenants(q, most)
  return redis.call('ZRANGE', q.keys.tenants, '0', digits(most - 1), 'REV')
end

-- What a tenant has of the queue's depth, its bytes or its blocked work. `unit` is 'messages',
-- 'bytes' or 'blocked'.
local function held_by(q, tenant, unit)
  local holding = record(q, 'h' .. tenant)
  local is_counted = unit ~= 'messages' or not holding.scheduled
    or limits_of(q).count_scheduled ~= false
  return (holding[unit] or 0) - (is_counted and 0 or holding.scheduled)
end
