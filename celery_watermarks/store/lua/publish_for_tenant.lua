-- As publish_one.lua, for a message that has a tenant and no keys. It stores one only while the
-- whole queue is within what a lone tenant may fill, so that no share needs working out.
--
-- It writes the records of flow/ itself, since defining the functions that do so would double its
-- cost. tests/store/test_single_send.py holds it to what they write.
--args tenant
--include with_pass flow_totals flow/tenants flow/lines

local is_within_share = held + 1 <= LONE_SHARE * hard and bytes <= LONE_SHARE * hard_bytes
local q = fits and (is_exempt or is_within_share and held < tenant_hard) and store_message()
if not q then
  return 0
end

local tenant, rank, place = args.tenant, args.lane * STEPS_PER_LANE, new_place(q, args.lane)
local credit = is_exempt and 'exempt' or args.admission == 'body' and 'overdrawn' or nil
local lane = lane_name(READY, rank)
local line = line_name(lane, tenant)
local member = member_of(line, place % LANE, args.id)
local holding_field, line_field, lane_field = 'h' .. tenant, 'n' .. line, 'c' .. lane
local packed = redis.call('HMGET', keys.flow, holding_field, line_field, lane_field)
local own = packed[2] and cmsgpack.unpack(packed[2]) or { turn = nil, waiting = 0 }
local shared = packed[3] and cmsgpack.unpack(packed[3]) or { turns = 0, waiting = 0 }
if not own.turn or held + 1 >= DEEP_QUEUE then
  q.stored_limits = redis.call('HGET', keys.meta, 'limits')
end

local holding = packed[1] and cmsgpack.unpack(packed[1]) or { messages = 0, bytes = 0 }
holding.messages, holding.bytes = holding.messages + 1, holding.bytes + size
if credit then
  holding[credit .. '_messages'] = (holding[credit .. '_messages'] or 0) + 1
  holding[credit .. '_bytes'] = (holding[credit .. '_bytes'] or 0) + size
end
local score = new_score(holding.messages - 1, holding.messages, is_deep(q, held + 1))
if score then
  redis.call('ZADD', keys.tenants, score, tenant)
end

-- `delivered` pads it past `hash-max-listpack-value`. Otherwise Redis would keep the hash as one
-- packed list, and scan all of it for each new field.
local entry = {
  stage = 'ready', rank = rank, place = place, size = size, tenant = tenant, credit = credit,
  exempt = is_exempt or nil, delivered = false,
}
own.waiting, shared.waiting = (own.waiting or 0) + 1, (shared.waiting or 0) + 1
if own.turn then
  redis.call('ZADD', keys.lines, '0', member)
else
  --include flow/turns
  own.turn, shared.turns = turn_at(q, (shared.clock or 0) + step_of(q, tenant)), shared.turns + 1
  redis.call('ZADD', keys.lines, '0', member, '0', 't' .. lane .. own.turn .. tenant)
end
redis.call('HSET', keys.flow, 'e' .. args.id, cmsgpack.pack(entry), holding_field,
  cmsgpack.pack(holding), line_field, cmsgpack.pack(own), lane_field, cmsgpack.pack(shared))

local controlled, ready, blocked, tenanted, on_credit = 0, 0, 0, 0, 0
local opens_at, due_at = NEVER, NEVER
if totals then
  controlled, ready, blocked, tenanted, on_credit, opens_at, due_at =
    struct.unpack(FLOW_TOTALS, totals)
end
q.changes.flow = struct.pack(FLOW_TOTALS, controlled + 1, ready + 1, blocked, tenanted + 1,
  on_credit + (credit and 1 or 0), opens_at, due_at)
wake(q, args.lane)
write_changes(q)
return 1
