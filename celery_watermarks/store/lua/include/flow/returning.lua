-- What other parts of the store do to messages that may be under flow control. Plain ones among
-- their ids are passed over.
--include flow/stages

local function free_slots(q, ids)
  local fields = new_list()
  for i = 1, #ids do
    fields[i] = 'e' .. ids[i]
  end
  preload(q, fields)
  for i = 1, #ids do
    local entry = entry_of(q, ids[i])
    if entry and entry.stage == 'leased' then
      set_stage(q, ids[i], entry)
    end
  end
end

local function forget(q, ids)
  local fields = new_list()
  for i = 1, #ids do
    local entry = record(q, 'e' .. ids[i])
    fields[#fields + 1] = entry.task_id and 'k' .. entry.task_id
      or entry.tenant and 'h' .. entry.tenant
  end
  if fields[1] then
    preload(q, fields)
  end
  for i = 1, #ids do
    local entry = entry_of(q, ids[i])
    if entry then
      forget_entry(q, ids[i], entry)
    end
  end
end

-- Sends a message on its way again, now or when it is `due`. Returns false for a plain one.
local function resume(q, id, due, exempt)
  local entry = entry_of(q, id)
  if entry then
    withdraw(q, id, entry)
    entry.due, entry.exempt = due or entry.due and math.min(entry.due, now), exempt or entry.exempt
    advance(q, id, entry)
  end
  return entry ~= nil
end

-- Moves a revoked message to the front, past all that holds it back.
local function hurry_revoked(q, id, entry)
  local hurried = {
    rank = 0, place = urgent_place(entry.place), exempt = true, revoked = true, has_delivery = true,
    tenant = entry.tenant, size = entry.size, credit = entry.credit,
  }
  forget_entry(q, id, entry)
  add_entry(q, id, hurried)
  advance(q, id, hurried)
end

local function bring_forward(q, task_id)
  local id = record(q, 'k' .. task_id).id
  local entry = id and entry_of(q, id)
  if entry and entry.stage ~= 'leased' then
    hurry_revoked(q, id, entry)
  end
end
