-- How much of a queue counts against everyone, when some tenants hold more than their share.
--include flow/tenants

-- With more heavy tenants than this, the others count in full: the queue is simply full.
local MOST_SPARED = 100

-- `used` of a `limit`, less what tenants hold beyond their share and have on credit. `spared` says
-- which credit: 'exempt', 'overdrawn' for that too, or 'all' as if they had everything on credit.
local function counted_use(q, limit, used, unit, spared)
  local totals, credits, credit_unit = {}, {}, unit == 'bytes' and unit or 'messages'
  for _, tenant in ipairs(deepest_tenants(q, MOST_SPARED)) do
    local holding, total = record(q, 'h' .. tenant), held_by(q, tenant, unit)
    local credit = spared == 'all' and total or (holding['exempt_' .. credit_unit] or 0)
      + (spared == 'overdrawn' and holding['overdrawn_' .. credit_unit] or 0)
    if credit > 0 and total > 1 then
      totals[#totals + 1], credits[#credits + 1] = total, credit
    end
  end
  local function counted_at(share)
    local counted = used
    for i = 1, #totals do
      counted = counted - math.min(credits[i], math.max(totals[i] - share, 0))
    end
    return counted
  end
  -- The share follows from the room that is left, which follows from the share.
  local low, high = 1, totals[1] and limit or 0
  while low < high do
    local share = math.ceil((low + high) / 2)
    if share <= SHARE_OF_ROOM * (limit - counted_at(share)) then
      low = share
    else
      high = share - 1
    end
  end
  return counted_at(low)
end
