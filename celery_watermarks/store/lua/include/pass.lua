-- A *pass* is admission's verdict, given in advance: up to which depth and size a queue takes any
-- single send, for the next moment. With it `publish_one.lua` need not read the limits. It is the
-- field `pass` of `meta`, which publish.lua renews, and which whatever lowers a limit takes away.
--include queue admission dead_marks drain waiting

local PASS_MS, PASS_MS_WITH_WAITS = 3000, 250

-- The depth up to which no send would wait for longer than a mark.
local function depth_within(q, seconds)
  local ready = count_ready(q)
  local rate = ready > 0 and trusted_rate(q)
  if rate then
    return q.held - ready + rate * seconds * 1000
  end
  return (ready > 0 and oldest_age(q) or 0) + PASS_MS_WITH_WAITS < seconds * 1000 and NEVER or 0
end

-- Writes the queue's pass, if it can have one. Returns whether that would serve the next such send.
local function issue_pass(q, admission, has_tenant, maxmemory)
  local limits = limits_of(q)
  -- With a paused task, or much that is blocked, a send has to be asked whether it would be too.
  if q.paused_tasks or q.ttl or limits.hard and q.flow and q.flow.blocked >= limits.hard / 3 then
    revoke_pass(q)
    return false
  end
  local hard, hard_bytes = limits.hard or NEVER, limits.hard_bytes or NEVER
  -- The send that opens an episode is for publish.lua.
  local calm = q.episode and NEVER or (limits.soft or hard) - 1
  if limits.soft_wait and not q.episode then
    calm = math.min(calm, depth_within(q, limits.soft_wait))
  end
  local most = math.min(calm, hard, limits.hard_wait and depth_within(q, limits.hard_wait) or NEVER)
  local refuses = q.episode and limits.enforce and limits.overflow == 'reject-publish'
    and limits.count_scheduled
  local ends = now + ((limits.soft_wait or limits.hard_wait) and PASS_MS_WITH_WAITS or PASS_MS)
  q.changes.pass = struct.pack(PASS, math.min(ends, limits.ends or NEVER), calm, most, hard,
    hard_bytes, limits.tenant_hard or NEVER, hard_dead_mark(limits, maxmemory),
    refuses and drain_rate(q) or -1)

  local share = has_tenant and LONE_SHARE or 1
  if EXEMPT[admission] then
    return q.held < calm
  elseif admission == 'ordinary' and refuses and q.held >= hard then
    return not (q.flow or has_tenant)
  end
  return q.held < math.min(most, share * hard - 1) and q.bytes < 0.9 * share * hard_bytes
    and not (has_tenant and limits.tenant_hard and q.held >= limits.tenant_hard)
end
