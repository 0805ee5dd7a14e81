-- Paused tasks. Each has a gate (see flow/gates.lua), named `P` and the digest of the task's name.
-- `q.paused_tasks` is the names of those gates, end to end, or nothing.
--include queue

local GATE_LENGTH = 33

-- Reads the head of an envelope, as transport/codec.py writes it.
local function task_name_of(message)
  local at = 2 + string.byte(message)
  local name = string.match(message, '^\2%["([^"\\]*)"', at)
  local escaped = not name and string.match(message, '^\2%[(".-[^\\]"),', at)
  if escaped then
    -- Alone, since cjson refuses half a surrogate pair anywhere in the rest of the head.
    local is_read, decoded = pcall(cjson.decode, escaped)
    name = is_read and decoded
  end
  if not name then
    local is_read, head = pcall(cjson.decode, string.match(message, '^.([^\n]*)', at))
    if is_read and type(head) == 'table' then
      name = string.byte(message, at) == 2 and head[1] or type(head[3]) == 'table' and head[3].task
    end
  end
  return type(name) == 'string' and name or nil
end

local function is_paused(q, gate)
  return q.paused_tasks and string.find(q.paused_tasks, gate, 1, true) ~= nil
end

local function task_digest_of(message)
  local name = message ~= '' and task_name_of(message)
  return name and string.sub(redis.sha1hex(name), 1, GATE_LENGTH - 1) or nil
end

-- The gate of a message's task, if that is paused.
local function pause_on(q, message)
  local gate = 'P' .. (task_digest_of(message) or '?')
  return is_paused(q, gate) and gate
end
