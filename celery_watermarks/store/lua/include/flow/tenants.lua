-- What each tenant holds. Its record counts its `messages` and `bytes`, how many are `scheduled`
-- and `blocked`, and how much it holds on *credit*: as `exempt_messages` and `exempt_bytes` what no
-- mark judged, and as `overdrawn_messages` and `overdrawn_bytes` what only the ceiling did. The
-- sorted set `tenants` ranks them by their messages. Moving a tenant there is dear, so the score
-- is rounded down where a few messages do not matter: for a deep tenant, or in a deep queue.
--include flow/records

local DEEP_QUEUE = 10000

-- `sign` is 1 for a message that comes, and -1 for one that goes.
local function add_to_holding(q, holding, entry, sign)
  local credit = entry.credit
  add_to(holding, 'messages', sign)
  add_to(holding, 'bytes', sign * entry.size)
  q.flow.tenanted = q.flow.tenanted + sign
  if credit then
    add_to(holding, credit .. '_messages', sign)
    add_to(holding, credit .. '_bytes', sign * entry.size)
    q.flow.on_credit = q.flow.on_credit + sign
  end
end

local function charge_tenant(q, entry, sign)
  local holding = edit(q, 'h' .. entry.tenant)
  q.charged[entry.tenant] = q.charged[entry.tenant] or holding.messages or 0
  add_to_holding(q, holding, entry, sign)
end

-- Whether even small tenants may be ranked roughly. `drop-head` picks its victims by their rank.
local function is_deep(q, held)
  return held >= DEEP_QUEUE and not string.find(q.stored_limits or '', 'drop-head', 1, true)
end

-- A tenant's score in `tenants`, or false while its messages round to what they did `before`.
local function new_score(before, messages, in_deep_queue)
  local least = before < messages and before or messages
  local step = least >= 64 and 16 or (least >= 16 or in_deep_queue) and 4 or 1
  local score = messages - messages % step
  return (before == 0 or score ~= before - before % step) and digits(score)
end

-- `before` has the messages that some tenants held, and `records` their records as they are now.
local function rank_tenants(q, before, records)
  local scored, gone, n, in_deep_queue = new_list(), {}, 0, is_deep(q, q.held)
  for tenant, had in pairs(before) do
    local messages = records['h' .. tenant].messages
    local score = messages and new_score(had, messages, in_deep_queue)
    if score then
      scored[n + 1], scored[n + 2], n = score, tenant, n + 2
    elseif not messages then
      gone[#gone + 1] = tenant
    end
  end
  call_in_parts('ZADD', q.keys.tenants, scored)
  call_in_parts('ZREM', q.keys.tenants, gone)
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
