-- Counts a queue's messages by task, from the messages themselves: counters would be upset by the
-- scripts of older releases. Of a deep queue it reads an even sample. Changes nothing.
--
-- Keys: one queue's.
--args most_exact:number sample_size:number
-- Outcome: {how many it holds, how many were read, each task's name followed by its count}
--include queue ready lease facts/reading

local GOLDEN_RATIO = 0.6180339887

local q = open_queue(1)

-- One id from each equal stretch of the sorted sets that hold every message between them. Its
-- place in the stretch varies, or tasks that are sent in turns could hide each other.
local function sample_ids(size)
  local sets, sizes, total, ids = { ready_keys(q) }, {}, 0, {}
  for _, key in ipairs({ q.keys.lines, q.keys.scheduled, q.keys.flow_scheduled, lease_sets(q) }) do
    sets[#sets + 1] = key
  end
  for i, key in ipairs(sets) do
    sizes[i] = redis.call('ZCARD', key)
    total = total + sizes[i]
  end
  local at, before = 1, 0
  for i = 0, total > 0 and size - 1 or -1 do
    local rank = math.floor((i + i * GOLDEN_RATIO % 1) * total / size)
    while rank >= before + sizes[at] do
      at, before = at + 1, before + sizes[at]
    end
    local member = redis.call('ZRANGE', sets[at], digits(rank - before), digits(rank - before))[1]
    -- A member of `lines` ends with its id, unless it is a turn.
    if sets[at] == q.keys.lines then
      member = string.sub(member, 1, 1) ~= 't' and string.match(member, '^.*%z(.*)$') or nil
    end
    ids[#ids + 1] = member
  end
  return ids
end

local held = redis.call('HLEN', q.keys.messages)
local affordable = math.max(math.floor(MOST_BYTES_READ * held / math.max(q.bytes, 1)), 1)
local is_exact = held <= math.min(args.most_exact, affordable)
local ids = is_exact and redis.call('HKEYS', q.keys.messages)
  or sample_ids(math.min(args.sample_size, affordable))
local read, counts, flat = 0, {}, {}
for i = 1, #ids do
  local message = read_within_budget(q, ids[i])
  local name = message and message ~= '' and task_name_of(message)
  read = read + (message and 1 or 0)
  if name then
    counts[name] = (counts[name] or 0) + 1
  end
end
for name, amount in pairs(counts) do
  flat[#flat + 1] = name
  flat[#flat + 1] = amount
end
return { held, read, flat }
