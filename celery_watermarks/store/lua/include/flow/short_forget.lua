-- The commonest way out of flow control: tenants' messages whose leases have just ended, and which
-- have no keys. It is a short twin of `free_slots` and `forget` in returning.lua, and
-- tests/store/test_short_claims.py holds it to what they do.
--include flow/tenants

-- Returns whether it has forgotten them all. Otherwise it has changed nothing.
local function forget_short(q, ids)
  local gone, fields = new_list(), new_list()
  for i = 1, #ids do
    gone[i] = 'e' .. ids[i]
  end
  local entries = redis.call('HMGET', q.keys.flow, unpack(gone))
  for i = 1, #ids do
    local entry = entries[i] and cmsgpack.unpack(entries[i])
    -- Whatever has keys, or has been held back, can be found by its task.
    if not (entry and entry.tenant) or entry.task_id then
      return false
    end
    entries[i], fields[i] = entry, 'h' .. entry.tenant
  end

  local packed = redis.call('HMGET', q.keys.flow, unpack(fields))
  local holdings, before = {}, {}
  for i = 1, #ids do
    local holding = holdings[fields[i]]
    if not holding then
      holding = cmsgpack.unpack(packed[i])
      holdings[fields[i]], before[entries[i].tenant] = holding, holding.messages
    end
    add_to_holding(q, holding, entries[i], -1)
  end
  q.flow.held = q.flow.held - #ids

  local written, n = new_list(), 0
  for field, holding in pairs(holdings) do
    if holding.messages then
      written[n + 1], written[n + 2], n = field, cmsgpack.pack(holding), n + 2
    else
      gone[#gone + 1] = field
    end
  end
  rank_tenants(q, before, holdings)
  call_in_parts('HSET', q.keys.flow, written)
  call_in_parts('HDEL', q.keys.flow, gone)
  return true
end
