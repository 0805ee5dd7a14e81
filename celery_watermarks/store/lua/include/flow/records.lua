-- The records of flow control: small tables, each in a field of the hash `flow`. The first letter
-- of the field tells its kind:
--
--   e<id>     a message's entry (entries.lua)      h<tenant>  what a tenant holds (tenants.lua)
--   k<task>   the `id` of a task's message         g<gate>    a gate's state (gates.lua)
--   o<key>    the `id` at the head of an order     l<line>    a throttled line (stages.lua)
--   u<key>    the `id` that has a unique key       c, n       lanes' and lines' turns (turns.lua)
--   a<task>   how many of a task's messages got their keys late, and are `blocked`
--
-- A script reads each once, and `write_records` writes all that changed. A record that has become
-- empty is deleted, so nothing is kept for a tenant or a key that has no message.

local MOST_FIELDS_AT_ONCE = 2000

local function record(q, field)
  local found = q.records[field]
  if not found then
    local packed = redis.call('HGET', q.keys.flow, field)
    found = packed and cmsgpack.unpack(packed) or {}
    q.records[field] = found
  end
  return found
end

-- Reads records that will be needed, in one command.
local function preload(q, fields)
  local packed = redis.call('HMGET', q.keys.flow, unpack(fields))
  for i = 1, #fields do
    q.records[fields[i]] = q.records[fields[i]] or packed[i] and cmsgpack.unpack(packed[i]) or {}
  end
end

-- A record that the caller is going to change.
local function edit(q, field)
  q.edited[field] = true
  return q.records[field] or record(q, field)
end

local function replace(q, field, new)
  q.records[field], q.edited[field] = new, true
end

-- A count of zero is left out.
local function add_to(counts, name, amount)
  local sum = (counts[name] or 0) + amount
  counts[name] = sum ~= 0 and sum or nil
end

local function call_in_parts(command, key, values)
  for at = 1, #values, MOST_FIELDS_AT_ONCE do
    local last = at + MOST_FIELDS_AT_ONCE - 1
    redis.call(command, key, unpack(values, at, last < #values and last or #values))
  end
end

local function write_records(q)
  local written, deleted, n = new_list(), {}, 0
  for field in pairs(q.edited) do
    local edited = q.records[field]
    if next(edited) then
      written[n + 1], written[n + 2], n = field, cmsgpack.pack(edited), n + 2
    else
      deleted[#deleted + 1] = field
    end
  end
  call_in_parts('HSET', q.keys.flow, written)
  call_in_parts('HDEL', q.keys.flow, deleted)
end
