-- Lists a page of a queue's leases. Changes nothing.
--
-- Keys: one queue's.
--args skipped:number most:number
--args least_age_ms:number  -- Younger ones are left out.
-- Outcome: {the time, how many the page had, when its oldest was claimed, the leases}. Each is {id,
--   token, when it was claimed, when it lapses, when a start was recorded, its task, the task's
--     id}.
--   Times are in ms, and 0 if they are not known.
--include queue lease facts/reading

local q, leases, oldest = open_queue(1), {}, now
local page = list_leases(q, args.skipped, args.most)
for _, lease in ipairs(page) do
  local delivery = read_delivery(q, lease.id)
  local since = delivery and delivery.claimed_at or 0
  oldest = since > 0 and math.min(oldest, since) or oldest
  if delivery and (args.least_age_ms == 0 or since > 0 and now - since >= args.least_age_ms) then
    local message = read_within_budget(q, lease.id) or ''
    leases[#leases + 1] = {
      lease.id, delivery.token, since, lease.lapses_at, delivery.started
        and delivery.started_at / 1000 or 0,
      message ~= '' and task_name_of(message) or '', task_id_of(message),
    }
  end
end
return { now, #page, oldest, leases }
