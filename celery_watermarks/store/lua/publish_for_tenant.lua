-- As publish_one.lua, for a message that has a tenant and no keys. It stores one only while the whole
-- queue is within what a lone tenant may fill, so that no share needs working out.
--args tenant
--include with_pass flow_totals pausing flow/stages

local most_share = SHARE_OF_ROOM / (SHARE_OF_ROOM + 1)
local is_within_share = held + 1 <= most_share * hard and bytes <= most_share * hard_bytes
local q = fits and (is_exempt or is_within_share and held < tenant_hard) and store_message()
if not q then
  return 0
end
q.flow = read_flow_totals(totals)
q.due_at = q.flow.due_at
open_records(q)
local entry = {
  stage = nil, rank = args.lane * STEPS_PER_LANE, place = new_place(q, args.lane), size = size,
  tenant = args.tenant, exempt = is_exempt or nil,
  credit = is_exempt and 'exempt' or args.admission == 'body' and 'overdrawn' or nil,
}
add_entry(q, args.id, entry)
become_ready(q, args.id, entry)
rank_tenants(q)
write_records(q)
save_flow_totals(q)
write_changes(q)
return 1
