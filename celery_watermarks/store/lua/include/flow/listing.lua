-- Reads what is under flow control. It changes nothing.
--include flow/entries flow/turns

local MOST_LINES_LOOKED_AT, MOST_PASSED_OVER = 100, 200

-- The first messages in the lines whose names have a prefix, each as its `id`, `member` and
-- `entry`.
local function list_lines(q, prefix, most, after)
  local found = {}
  for i, member in ipairs(members_under(q, prefix, most, after)) do
    local id = string.match(member, '^.*%z(.*)$')
    found[i] = { id = id, member = member, entry = entry_of(q, id) }
  end
  return found
end

local function place_of(q, id)
  return record(q, 'e' .. id).place
end

local function ready_since(q, line)
  local id = first_in(q, line)
  local entry = id and entry_of(q, id)
  return entry and (entry.ready_at or sent_at(entry.place)) or now
end

-- Since when a ready message has waited. Of very many tenants it asks the next and the deepest.
local function oldest_in_turns(q)
  local since = now
  for _, member in ipairs(members_under(q, 't' .. READY, MOST_LINES_LOOKED_AT)) do
    since = math.min(since, ready_since(q, read_turn(READY, member).line))
  end
  for _, tenant in ipairs(deepest_tenants(q, 1)) do
    for _, turn in ipairs(ready_lanes(q, NEVER)) do
      since = math.min(since, ready_since(q, line_name(turn.lane, tenant)))
    end
  end
  return since
end

-- The same, among the messages that would go before a new one of a tenant.
local function oldest_ahead(q, rank, tenant)
  local since = now
  for _, turn in ipairs(ready_lanes(q, rank)) do
    local own = line_name(turn.lane, tenant)
    since = math.min(since, ready_since(q, turn.line), ready_since(q, own))
  end
  return since
end

-- How many ready messages would go before a new one of a tenant. The queue also has `plain` ones in
-- its lane. The new one needs so many rounds, and no other tenant gets more turns than that.
local function turns_ahead(q, rank, tenant, plain)
  local lane, ahead = lane_name(READY, rank), 0
  for _, turn in ipairs(ready_lanes(q, rank - 1)) do
    ahead = ahead + (record(q, 'c' .. turn.lane).waiting or 0)
  end
  local function waiting(of)
    return (record(q, 'n' .. line_name(lane, of)).waiting or 0) + (of == '' and plain or 0)
  end
  local own, shared = waiting(tenant), record(q, 'c' .. lane)
  local rounds = (own + 1) / weight_of(q, tenant)
  local unseen, unseen_lines = (shared.waiting or 0) + plain - own, shared.turns or 0
  local others = deepest_tenants(q, MOST_LINES_LOOKED_AT)
  table.insert(others, 1, '')
  for _, other in ipairs(others) do
    -- The tenants after one that is this shallow are served in full too.
    if unseen == 0 or other ~= '' and held_by(q, other, 'messages') <= rounds then
      break
    elseif other ~= tenant then
      local theirs = waiting(other)
      ahead, unseen = ahead + math.min(theirs, math.ceil(rounds * weight_of(q, other))),
        unseen - theirs
      unseen_lines = unseen_lines - (other ~= '' and theirs > 0 and 1 or 0)
    end
  end
  return ahead + own + math.min(unseen, unseen_lines * math.ceil(rounds))
end

-- A tenant's oldest `most` ready messages that `drop-head` may drop, as `droppable_plain` gives
-- them.
local function droppable_of(q, tenant, most)
  local found = {}
  for _, turn in ipairs(ready_lanes(q, NEVER)) do
    local line, enough = line_name(turn.lane, tenant), #found + most
    for _, member in ipairs(members_under(q, line, MOST_PASSED_OVER)) do
      local id = id_in(member, line)
      if not entry_of(q, id).exempt then
        found[#found + 1] = { id = id, tick = tick_in(member, line) }
      end
      if #found == enough then
        break
      end
    end
  end
  return found
end
