-- Admission and pace: whether a queue or a mailbox takes a send. It changes nothing.
-- tests/test_admission.py holds this file and admission.py to one table of cases.
--
-- A *send* is a table:
--   `admission`    what judges it: 'ordinary', 'body', 'group' or 'paced'
--   `messages`     how many it adds to the depth
--   `bytes`, `first_bytes`  its size, and that of its first message
--   `first`        that message, as in include/enqueue.lua. A mailbox gives none.
--   `tenants`      if it has any: for each its `name`, and its part of `messages` and `bytes`
--   `maxmemory`    Redis's, from which the mark on dead letters follows
--   `ignores_dead` true if it may pass that mark
-- A limit that it would pass is a table of `reason`, `limit`, how much is `used` of that and what
-- the send is `adding`, the `unit` of those, and `can_fit`: whether an empty queue would take it.
-- A `tenant` is the one whose share that is. A `cause` says more: see store/refusals.py.
--include queue flow_control

-- The admissions that are never judged.
local EXEMPT = { continuation = true, control = true, outbox = true }

local function passing(reason, limit, unit, used, adding, tenant)
  return {
    reason = reason, limit = limit, unit = unit, used = used, adding = adding, tenant = tenant,
    can_fit = adding <= limit or limit == 0,
  }
end

-- The first tenant that would hold more than its share of the room under a limit.
local function passes_share(q, send, limit, unit, used, adding)
  local first = send.admission == 'ordinary' and adding or unit == 'bytes' and send.first_bytes or 1
  for _, tenant in ipairs(send.tenants) do
    local more = math.min(tenant[unit], adding)
    local room = limit - math.max(more - first, 0)
    local own = flow_control(q).held_by(q, tenant.name, unit)
    if more > 0 and own + more > SHARE_OF_ROOM * (room - used) then
      local passed = passing('tenant', own, unit, own, more, tenant.name)
      passed.can_fit = more <= SHARE_OF_ROOM * room
      passed.limit = passed.can_fit and own or limit
      return passed
    end
  end
end

-- `spared` says what of tenants' holdings counts against them alone: see flow/shares.lua.
local function passes(q, send, reason, limit, unit, adding, spared)
  if not limit or adding == 0 then
    return nil
  end
  local used = unit == 'bytes' and q.bytes or unit == 'blocked' and q.flow.blocked or depth(q)
  -- Even a tenant that held everything would be within its share.
  if used + adding <= (send.tenants and SHARE_OF_ROOM * (limit - used - adding) or limit) then
    return nil
  end
  local function judge(counted)
    return counted + adding > limit and passing(reason, limit, unit, counted, adding)
      or send.tenants and passes_share(q, send, limit, unit, counted, adding)
  end
  local passed = judge(used)
  if passed and q.flow and (spared == 'all' and q.flow.tenanted or q.flow.on_credit) > 0 then
    return judge(flow_control(q).counted_use(q, limit, used, unit, spared))
  end
  return passed
end

-- The first tenant that would hold more than a fixed number, if so many of its messages got in.
local function passes_cap(q, send, cap, most)
  for _, tenant in ipairs(send.tenants) do
    local own, more = flow_control(q).held_by(q, tenant.name, 'messages'),
      math.min(tenant.messages, most)
    if more > 0 and own + more > cap then
      local passed = passing('tenant', cap, 'messages', own, more, tenant.name)
      passed.cause = 'cap'
      return passed
    end
  end
end

local function passes_hard(q, send, limits, messages, bytes)
  return passes(q, send, 'hard', limits.hard, 'messages', messages, 'overdrawn')
    or passes(q, send, 'hard_bytes', limits.hard_bytes, 'bytes', bytes, 'overdrawn')
    or send.tenants and limits.tenant_hard and passes_cap(q, send, limits.tenant_hard, messages)
end

local function passes_ceiling(q, send, limits)
  return passes(q, send, 'ceiling', limits.ceiling, 'messages', send.messages, 'exempt')
    or passes(q, send, 'ceiling_bytes', limits.ceiling_bytes, 'bytes', send.bytes, 'exempt')
    or send.tenants and limits.tenant_hard and passes_cap(q, send, 2 * limits.tenant_hard, NEVER)
end

-- Whether some tenant is deeper than any of the send's would be with it.
local function is_light(q, send)
  local deepest = send.tenants and flow_control(q).deepest_tenants(q, 1)[1]
  local most = deepest and flow_control(q).held_by(q, deepest, 'messages')
  for _, tenant in ipairs(deepest and send.tenants or {}) do
    if flow_control(q).held_by(q, tenant.name, 'messages') + tenant.messages >= most then
      return false
    end
  end
  return deepest and true
end

-- Paced work stops short of the soft mark, so it opens no episode, and at half of the other marks.
local function passes_pace(q, send, limits)
  local pace = limits.soft or limits.hard and math.ceil(limits.hard / 2)
  local most, most_bytes = pace and pace - 1,
    limits.hard_bytes and math.floor(limits.hard_bytes / 2)
  local messages, bytes, spared = send.messages, send.bytes, send.tenants and 'all' or 'overdrawn'
  -- A heavy tenant leaves a fifth of the room at most, which a whole batch might never fit into.
  if is_light(q, send) then
    messages, bytes = math.min(messages, 1), send.first_bytes
    most = most and math.max(most, SHARE_OF_ROOM + 1)
  end
  local passed = passes(q, send, 'soft', most, 'messages', messages, spared)
    or passes(q, send, 'hard_bytes', most_bytes, 'bytes', bytes, spared)
  if not passed and send.tenants and limits.tenant_hard then
    passed = passes_cap(q, send, math.ceil(limits.tenant_hard / 2), NEVER)
    passed = passed and passed.used > 0 and passed
  end
  if passed then
    passed.can_fit = true
    passed.limit = passed.tenant and passed.limit or passed.unit == 'bytes' and limits.hard_bytes
      or pace
  end
  return passed
end

-- Blocked work may take half of the hard mark, and must leave the rest to work that can run.
-- Tenants share that half as they do the whole.
local function passes_blocked(q, send, limits)
  local most = limits.hard and math.ceil(limits.hard / 2)
  local tenant = send.first.flow and send.first.flow.tenant or ''
  local tenants = tenant ~= '' and { { name = tenant, blocked = 1 } }
  local one = { admission = 'ordinary', tenants = tenants }
  local passed = passes(q, one, 'blocked', most, 'blocked', 1, 'overdrawn')
  local cause = passed and flow_control(q).would_block(q, send.first)
  if cause then
    passed.reason, passed.limit, passed.cause = 'blocked', most, cause
    return passed
  end
end

local function passes_wait(q, send, seconds)
  --include waiting
  local first = send.first
  local wait, is_estimate = wait_beyond(q, seconds * 1000, first.lane,
    first.flow and first.flow.tenant or '')
  local passed = wait and passing('wait', seconds * 1000, is_estimate and 'ms' or 'age', wait, 0)
  if passed and send.admission == 'paced' then
    passed.cause = 'pace'
  end
  return passed
end

-- The limit that the send would pass, or nothing if it is admitted.
local function passed_limit(q, send)
  local limits, admission = limits_of(q), send.admission
  -- Refusing a task's own send would fail the task, and make another letter.
  if q.dead_bytes > 0 and admission ~= 'body' and not send.ignores_dead then
    --include dead_marks
    local mark = hard_dead_mark(limits, send.maxmemory)
    if q.dead_bytes > mark then
      return passing('dead', mark, 'bytes', q.dead_bytes, 0)
    end
  end

  local passed, wait = nil, limits.hard_wait
  if admission == 'ordinary' then
    -- What tenants have overdrawn does not count toward the hard marks, but does toward the
    -- ceiling.
    passed = passes_hard(q, send, limits, send.messages, send.bytes)
      or q.flow and q.flow.on_credit > 0 and passes_ceiling(q, send, limits)
  else
    local ceiling = passes_ceiling(q, send, limits)
    if admission == 'body' or ceiling and not ceiling.can_fit then
      return ceiling
    elseif admission == 'paced' then
      passed = depth(q) > 0 and passes_pace(q, send, limits)
      wait = limits.soft_wait or wait and wait / 2
    end
    -- A group whose first message is under the hard marks may go on to the ceiling.
    passed = passed or passes_hard(q, send, limits, math.min(send.messages, 1), send.first_bytes)
      or ceiling
  end
  if passed or not send.first then
    return passed
  end
  return q.flow and passes_blocked(q, send, limits)
    or wait and send.first.due <= now and passes_wait(q, send, wait)
end
