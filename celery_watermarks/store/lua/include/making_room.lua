-- Frees what is of no use before a queue refuses a send: expired messages, and expendable letters.
-- Each function does a bounded step, and returns whether the send should be judged again.
--include lease letters schedule

local MOST_CLEARED_AT_ONCE = 100

local function bury_expired(q, detail)
  local ids = q.expiring and redis.call('ZRANGE', q.keys.expiring, '-inf', now - 1, 'BYSCORE',
    'LIMIT', 0, MOST_CLEARED_AT_ONCE) or {}
  for _, id in ipairs(ids) do
    local delivery, lapses_at = read_delivery(q, id), lapse_time(q, id)
    local holder_is_dead_at = lapses_at and lapses_at + (delivery and delivery.lease_ms or 0) / 3
    -- A leased one is for its holder to judge, or for the sweep if it is known to have started.
    if lapses_at and (holder_is_dead_at >= now or delivery and delivery.started) then
      redis.call('ZADD', q.keys.expiring, math.max(math.ceil(holder_is_dead_at), now + 1000), id)
    elseif redis.call('HEXISTS', q.keys.messages, id) == 0 then
      redis.call('ZREM', q.keys.expiring, id)
    else
      unschedule(q, id, delivery)
      local starts = delivery and delivery.starts or 0
      bury(q, id, { reason = 'expired', starts = starts, detail = detail }, true)
    end
  end
  return ids[1] ~= nil
end

local function trim_expendable(q, mark)
  local left = trim_letter(q, false)
  local has_trimmed = left ~= nil
  for _ = 2, MOST_CLEARED_AT_ONCE do
    left = left and left > mark and trim_letter(q, false)
  end
  return has_trimmed or forget_texts(q)
end
