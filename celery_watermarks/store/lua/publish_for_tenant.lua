-- As publish_one.lua, for a message that has a tenant and no keys. It stores one only while the
-- whole queue is within what a lone tenant may fill, so that no share needs working out.
--
-- It writes the records of flow/ itself, since defining the functions that do so would double its
-- cost. tests/store/test_single_send.py holds it to what they write.
--args tenant
--include with_pass flow_totals flow/tenants flow/turns

local most_share = SHARE_OF_ROOM / (SHARE_OF_ROOM + 1)
local is_within_share = held + 1 <= most_share * hard and bytes <= most_share * hard_bytes
local q = fits and (is_exempt or is_within_share and held < tenant_hard) and store_message()
if not q then
  return 0
end

local tenant, rank, place = args.tenant, args.lane * STEPS_PER_LANE, new_place(q, args.lane)
local credit = is_exempt and 'exempt' or args.admission == 'body' and 'overdrawn' or nil
local lane = lane_name(READY, rank)
local line = line_name(lane, tenant)
local packed = redis.call('HMGET', keys.flow, 'h' .. tenant, 'c' .. lane, 'n' .. line)
local holding = packed[1] and cmsgpack.unpack(packed[1]) or {}
local shared = packed[2] and cmsgpack.unpack(packed[2]) or {}
local own = packed[3] and cmsgpack.unpack(packed[3]) or {}

holding.messages, holding.bytes = (holding.messages or 0) + 1, (holding.bytes or 0) + size
if credit then
  holding[credit .. '_messages'] = (holding[credit .. '_messages'] or 0) + 1
  holding[credit .. '_bytes'] = (holding[credit .. '_bytes'] or 0) + size
end
rank_tenant(q, tenant, holding.messages - 1, holding.messages)
shared.waiting, own.waiting = (shared.waiting or 0) + 1, (own.waiting or 0) + 1
local member = member_of(line, place % LANE, args.id)
if own.turn then
  redis.call('ZADD', keys.lines, '0', member)
else
  own.turn, shared.turns = turn_at(q, (shared.clock or 0) + step_of(q, tenant)),
    (shared.turns or 0) + 1
  redis.call('ZADD', keys.lines, '0', member, '0', 't' .. lane .. own.turn .. tenant)
end
local entry = {
  stage = 'ready', rank = rank, place = place, size = size, tenant = tenant, credit = credit,
  exempt = is_exempt or nil,
}
redis.call('HSET', keys.flow, 'e' .. args.id, cmsgpack.pack(entry), 'h' .. tenant,
  cmsgpack.pack(holding), 'c' .. lane, cmsgpack.pack(shared), 'n' .. line, cmsgpack.pack(own))

local flow = read_flow_totals(totals)
flow.held, flow.ready, flow.tenanted = flow.held + 1, flow.ready + 1, flow.tenanted + 1
flow.on_credit = flow.on_credit + (credit and 1 or 0)
q.changes.flow = pack_flow_totals(flow, flow.due_at)
wake(q, args.lane)
write_changes(q)
return 1
