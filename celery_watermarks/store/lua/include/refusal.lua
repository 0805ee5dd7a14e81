-- Records that a queue or a mailbox has refused a send. See include/admission.lua for `send` and
-- `passed`.
--include episode drain facts/refused

-- A refusal opens an episode, unless draining the queue would not help, or it is far from full.
-- One that any sender would have got also sets `full_at`, so that the queue still reads as
-- saturated in the moments between an ack and the send that takes its place.
local function note_saturation(q, send, passed)
  if passed.can_fit and passed.reason ~= 'dead' and passed.cause ~= 'cap' then
    open_episode(q)
    local is_its_own = passed.tenant or passed.reason == 'blocked'
      or passed.reason == 'wait' and send.tenants
    if not is_its_own then
      set(q, 'full_at', now)
    end
  end
end

-- Counts a final refusal of so many messages. With `reject-publish-dlx`, `message` is kept as a
-- dead letter, if one is given.
local function count_refusal(q, passed, amount, message)
  count(q, 'refused', amount)
  if message and passed.reason ~= 'dead' and limits_of(q).overflow == 'reject-publish-dlx' then
    --include letters
    local detail = string.format('Refused at the %s limit of %d.', passed.reason, passed.limit)
    write_letter(q, message.id, message.stored, { reason = 'maxlen', starts = 0, detail = detail })
  end
end

local function tenant_refused(send, passed)
  return passed.tenant or send.tenants and send.tenants[1].name or ''
end

-- What store/refusals.py reads.
local function refusal_details(q, send, passed)
  local held, tenant = depth(q), tenant_refused(send, passed)
  return passed.reason, held, passed.limit, passed.can_fit and 1 or 0, passed.unit, passed.used,
    passed.adding, tostring(drain_rate(q)), tenant, passed.cause or ''
end
