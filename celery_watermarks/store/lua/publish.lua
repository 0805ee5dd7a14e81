-- Stores messages in one or more queues: all of them, or none.
--
-- Keys: each queue's; then those of include/idempotency.lua.
-- Arguments: epoch, flags, idempotency window in ms, number of queues. Then for each queue:
--   transient ms, number of messages, and the count and bytes of any that later calls will add.
--   Then for each of its messages: id, admission, lane, due ms, idempotency key, message.
--   Last, the producer's node and tau in ms.
-- Flags: `w`, the sender will wait, so a refusal is not final; `g`, a group, to which `overflow`
--   does not apply; `a`, an earlier call admitted these; `r`, relayed from the outbox;
--   `j`, judge only: store nothing.
-- Outcomes: {'stored', events, the first task's id for each duplicate}
--   {'refused', events, position, reason, depth, limit, can fit, used, adding, drain rate}
--   {'stale', {}, position}: that queue's limits need resolving.
--include queue delivery recent episode drain letters admission idempotency ingress place

local RELAYED_MS = 24 * 60 * 60 * 1000
local MOST_TRANSIENT, MOST_TRANSIENT_BYTES = 100000, 64000000
local EXEMPT = { continuation = true, control = true, outbox = true }

local will_wait, is_group = string.find(ARGV[2], 'w'), string.find(ARGV[2], 'g')
local admitted, relayed = string.find(ARGV[2], 'a'), string.find(ARGV[2], 'r')
local queues, duplicates, keys_in_use = {}, {}, {}

local function is_repeat(q, message)
  return redis.call('HEXISTS', q.keys.messages, message.id) == 1
    or redis.call('ZSCORE', relayed and q.keys.relayed or q.keys.recent, message.id)
end

local function is_duplicate(message)
  if message.key == '' then
    return false
  end
  -- One publish may be bound for several queues, and is no duplicate of itself.
  local earlier = keys_in_use[message.key]
  local first = earlier and earlier.id ~= message.id and task_id_of(earlier.stored)
    or first_task_with(message.key)
  if first then
    duplicates[#duplicates + 1] = first
  else
    keys_in_use[message.key] = message
  end
  return first
end

local function add_to_send(q, message)
  local send = q.send
  send.admission = send.admission or message.admission
  send.first_bytes = send.first_bytes or #message.stored
  send.bytes = send.bytes + #message.stored
  if message.due <= now or q.limits.count_scheduled ~= false then
    send.messages = send.messages + 1
  end
end

local function refuse(q, passed)
  local reason, limit, can_fit = passed[1], passed[2], passed[3]
  local admission, in_bytes = q.send.admission, string.find(reason, 'bytes')
  if admission ~= 'paced' and can_fit then
    open_episode(q)
  end
  if admission ~= 'paced' and not (will_wait and can_fit) then
    count(q, 'refused', math.max(#q.incoming, q.send.messages))
    if q.limits.overflow == 'reject-publish-dlx' and q.send.single then
      local message = q.incoming[1]
      local detail = 'Refused at the ' .. reason .. ' limit of ' .. limit .. '.'
      write_letter(q, message.id, message.stored, { reason = 'maxlen', starts = 0, detail = detail })
    end
  end
  save(q)
  local used, adding = depth(q), q.send.messages
  if in_bytes then
    used, adding = q.bytes, q.send.bytes
  end
  return { 'refused', events, q.position, reason, depth(q), limit, can_fit and 1 or 0,
    used, adding, tostring(drain_rate(q)) }
end

local function store(q, message)
  place_message(q, message, EXEMPT[message.admission] or relayed)
  if EXEMPT[message.admission] and not q.ttl then
    count(q, 'exempt:' .. message.admission, 1)
  end
  if relayed then
    redis.call('ZADD', q.keys.relayed, now + RELAYED_MS, message.id)
    forget_old(q.keys.relayed)
  end
  if message.key ~= '' then
    use_key(message.key, task_id_of(message.stored), tonumber(ARGV[3]))
  end
end

local function shed_transient(q)
  for _ = 1, MOST_DROPPED_AT_ONCE do
    local full = q.held > MOST_TRANSIENT or q.bytes > MOST_TRANSIENT_BYTES
    local oldest = full and redis.call('ZRANGE', q.keys.exempt, 0, 0)[1]
    if not oldest then
      return
    end
    remove(q, { oldest }, redis.call('HSTRLEN', q.keys.messages, oldest))
  end
end

-- Read everything, and judge everything, before the first write: scripts do not roll back.
local at = 5
for position = 1, tonumber(ARGV[4]) do
  local q = open_queue(position)
  if not is_current(q, ARGV[1], tonumber(ARGV[at])) then
    return { 'stale', {}, position }
  end
  local messages = tonumber(ARGV[at + 1])
  q.incoming, q.send = {}, { messages = tonumber(ARGV[at + 2]), bytes = tonumber(ARGV[at + 3]) }
  at = at + 4
  for _ = 1, messages do
    local message = {
      id = ARGV[at], admission = ARGV[at + 1], lane = tonumber(ARGV[at + 2]),
      due = tonumber(ARGV[at + 3]), key = ARGV[at + 4], stored = ARGV[at + 5],
    }
    at = at + 6
    if not is_repeat(q, message) and not is_duplicate(message) then
      q.incoming[#q.incoming + 1] = message
      if not EXEMPT[message.admission] then
        add_to_send(q, message)
      end
    end
  end
  queues[position] = q
end

for _, q in ipairs(queues) do
  local send = q.send
  local passed = send.admission and not admitted and passed_limit(q, send)
  if passed and q.limits.enforce == false and send.admission ~= 'paced' then
    q.would_refuse = true
  elseif passed then
    send.single = not is_group and send.admission ~= 'paced'
    q.heads = send.single and passed[3] and q.limits.overflow == 'drop-head'
      and heads_to_drop(q, send)
    if not q.heads then
      return refuse(q, passed)
    end
  end
end

if string.find(ARGV[2], 'j') then
  return { 'stored', events, {} }
end

for _, q in ipairs(queues) do
  if q.would_refuse or q.heads then
    open_episode(q)
  end
  if q.would_refuse then
    count(q, 'would_refuse', #q.incoming)
  end
  for _, id in ipairs(q.heads or {}) do
    bury(q, id, { reason = 'maxlen', starts = 0, detail = 'Dropped for a newer message.' }, true)
  end
  local bytes_before = q.bytes
  for _, message in ipairs(q.incoming) do
    store(q, message)
  end
  -- A repeat writes too, since WAIT covers only the writes of its own connection.
  count(q, 'accepted', #q.incoming)
  if q.ttl then
    shed_transient(q)
  elseif ARGV[at] then
    record_ingress(q, ARGV[at], tonumber(ARGV[at + 1]), #q.incoming, q.bytes - bytes_before)
  end
  review_episode(q)
  save(q)
end
return { 'stored', events, duplicates }
