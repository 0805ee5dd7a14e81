-- A delivery is what the queue knows of a message that is scheduled or has ever been claimed.
-- A message that has only been ready has none, which keeps a backlog small.
--include ready

-- Added to the starts of a message that may not start again. The sweep of format 1 knows nothing of
-- `early`, and this makes it bury such a message too.
local EARLY_STARTS = 10000

-- The fields, beside the `place` and `exempt` of include/ready.lua:
--   `size`, `due`, `task_id`  the message's bytes; when it is or was due; its task, while scheduled
--   `token`, `lease_ms`, `claimed_at`  those of the last claim
--   `starts`                  how many starts were not acknowledged
--   `started`, `started_at`   whether its holder is known to have begun it, and when
--   `early`                   it was acknowledged early, so it may never start again
--   `lapses`                  how many leases lapsed with no known start
--   `grace_ends`              when it is buried if no worker knows its task
-- New fields go at the end, since the scripts of every release read them. The eighth is unused.
local function pack_delivery(d)
  local starts = (d.starts or 0) + (d.early and EARLY_STARTS or 0)
  return cmsgpack.pack(d.place, d.size, d.exempt or false, d.due or 0, starts,
    d.token or '', d.redelivered or false, false, d.started or false, d.task_id or '',
    d.early or false, d.started_at or 0, d.lapses or 0, d.grace_ends or 0, d.lease_ms or false,
    d.claimed_at or 0)
end

local function unpack_delivery(packed)
  local place, size, exempt, due, starts, token, redelivered, _, started, task_id,
    early, started_at, lapses, grace_ends, lease_ms, claimed_at = cmsgpack.unpack(packed)
  starts = starts - (early and EARLY_STARTS or 0)
  return {
    place = place, size = size, exempt = exempt, due = due, starts = starts, token = token,
    redelivered = redelivered, started = started, task_id = task_id, early = early,
    started_at = started_at or 0, lapses = lapses or 0, grace_ends = grace_ends or 0,
    lease_ms = lease_ms, claimed_at = claimed_at or 0,
  }
end

local function read_delivery(q, id)
  local packed = redis.call('HGET', q.keys.deliveries, id)
  return packed and unpack_delivery(packed) or nil
end

-- The message's size, for much less than unpacking all of its delivery costs.
local function size_in(packed)
  local _, _, size = cmsgpack.unpack_limit(packed, 2)
  return size
end

-- The packed delivery of a message that has only been ready, from its entry in the ready set.
-- `claim` is a table in which the part that is the same for all of one claim's is kept.
local function first_delivery(entry, size, claim)
  claim.tail = claim.tail or string.sub(
    pack_delivery({ place = 0, size = 0, token = claim.token, lease_ms = claim.lease_ms,
      claimed_at = now }), 4)
  return cmsgpack.pack(entry.place, size, entry.exempt or false) .. claim.tail
end

-- Puts a message that was leased or scheduled in its place among the ready ones.
local function make_ready(q, id, delivery)
  delivery.started, delivery.early = false, false
  redis.call('HSET', q.keys.deliveries, id, pack_delivery(delivery))
  return_to_ready(q, id, delivery)
end
