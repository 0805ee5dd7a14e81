-- Decides whether a queue takes a send. Changes nothing.
--include oldest

local MOST_DROPPED_AT_ONCE = 100

-- `send` has the `admission` that judges it, the `messages` that it adds to the depth, and its
-- `bytes` in all and `first_bytes`. Returns nothing, or the limit's name, its value, and whether
-- an empty queue would take the send.
local function passed_limit(q, send)
  local limits, held = q.limits, depth(q)

  local function passes(name, limit, used, adding)
    if limit and adding > 0 and used + adding > limit then
      return { name, limit, adding <= limit or limit == 0 }
    end
  end
  local function passes_hard(messages, bytes)
    return passes('hard', limits.hard, held, messages)
      or passes('hard_bytes', limits.hard_bytes, q.bytes, bytes)
  end

  if send.admission == 'ordinary' then
    return passes_hard(send.messages, send.bytes)
  end
  local ceiling = passes('ceiling', limits.ceiling, held, send.messages)
    or passes('ceiling_bytes', limits.ceiling_bytes, q.bytes, send.bytes)
  if send.admission == 'body' or ceiling and not ceiling[3] then
    return ceiling
  end
  if send.admission == 'paced' and held > 0 then
    -- Paced work stops short of the soft mark, so it opens no episode.
    local pace = limits.soft or limits.hard and math.ceil(limits.hard / 2)
    local pace_bytes = limits.hard_bytes and math.floor(limits.hard_bytes / 2)
    if pace and send.messages > 0 and held + send.messages >= pace then
      return { 'soft', pace, true }
    elseif pace_bytes and q.bytes + send.bytes > pace_bytes then
      return { 'hard_bytes', limits.hard_bytes, true }
    end
  end
  return passes_hard(math.min(send.messages, 1), send.first_bytes) or ceiling
end

-- The oldest ready ordinary messages that must go for the send to leave the queue no further
-- over its limits than it is, or nothing if there are too few.
local function heads_to_drop(q, send)
  local limits = q.limits
  local most = send.admission == 'body' and limits.ceiling or limits.hard
  local most_bytes = send.admission == 'body' and limits.ceiling_bytes or limits.hard_bytes
  local messages = most and math.min(send.messages, depth(q) + send.messages - most) or 0
  local bytes = most_bytes and math.min(send.bytes, q.bytes + send.bytes - most_bytes) or 0
  local heads, skipped = {}, {}
  while messages > 0 or bytes > 0 do
    local id, _, lane = oldest_in(q.keys.ready, skipped)
    if not id or #heads == MOST_DROPPED_AT_ONCE then
      return nil
    end
    heads[#heads + 1], skipped[lane] = id, (skipped[lane] or 0) + 1
    messages, bytes = messages - 1, bytes - redis.call('HSTRLEN', q.keys.messages, id)
  end
  return heads
end
