-- A mailbox is a queue whose messages are the entries of a stream. An entry's id is its cursor:
-- the time in ms, then a serial number that starts at random, so no other mailbox issues it.
--
-- The `notes` in an outcome are two values: the events, and how many envelopes have just expired.
--include queue episode drain history save

local MOST_READ, MOST_BYTES_READ = 1000, 8000000

local function open_mailbox()
  local q = open_queue(1)
  local fields = { 'first_at', 'first', 'last_at', 'last', 'acked', 'expires', 'used_at' }
  for i, value in ipairs(redis.call('HMGET', q.keys.meta, unpack(fields))) do
    q[fields[i]] = tonumber(value) or 0
  end
  q.held, q.expired = redis.call('XLEN', q.keys.log), 0
  return q
end

local function split_cursor(cursor)
  local at, serial = string.match(cursor, '^(%d+)-(%d+)$')
  return tonumber(at), tonumber(serial)
end

-- Returns some entries, and whether more may follow. Large envelopes make the page shorter.
local function read_log(q, from, to, most)
  local fitting = math.floor(MOST_BYTES_READ * q.held / math.max(q.bytes, 1))
  local size = math.max(math.min(most, MOST_READ, fitting), 1)
  local entries = redis.call('XRANGE', q.keys.log, from, to, 'COUNT', size)
  return entries, #entries == size
end

local function envelope_of(entry)
  return entry[2][2]
end

-- Scripts that serve any queue find the depth in `logged`, and the oldest age in `logged_at`.
local function resize_log(q, envelopes, bytes)
  resize(q, envelopes, bytes)
  set(q, 'logged', q.held)
  if q.held == 0 then
    redis.call('UNLINK', q.keys.log)
    redis.call('HDEL', q.keys.meta, 'logged_at')
  elseif envelopes < 0 or q.held == 1 then
    local head = redis.call('XRANGE', q.keys.log, '-', '+', 'COUNT', 1)[1]
    set(q, 'logged_at', (split_cursor(head[1])))
  end
end

-- Call it once the entries have been taken out of the stream.
local function account_for_removal(q, entries)
  keep_history(q)
  local bytes = 0
  for _, entry in ipairs(entries) do
    bytes = bytes + #envelope_of(entry)
  end
  resize_log(q, -#entries, -bytes)
  count_finished(q, 'count:acknowledged', #entries)
  sample_drain(q)
end

local function is_abandoned(q)
  return q.expires > 0 and q.used_at > 0 and q.used_at + q.expires < now
end

local function empty_mailbox(q)
  redis.call('UNLINK', q.keys.memory, q.keys.memory_expiry)
  resize_log(q, -q.held, -q.bytes)
  set(q, 'acked', q.last)
end

local function expire_if_abandoned(q)
  if is_abandoned(q) then
    if q.held > 0 then
      count(q, 'expired', q.held)
      q.expired = q.held
    end
    empty_mailbox(q)
  end
end

local function finish(q, outcome, ...)
  if outcome ~= 'refused' then
    review_episode(q)
  end
  save(q)
  return { outcome, events, q.expired, ... }
end
