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
local holding_field, line_field = 'h' .. tenant, 'n' .. line
local packed = redis.call('HMGET', keys.flow, holding_field, line_field)

local holding = packed[1] and cmsgpack.unpack(packed[1]) or { messages = 0, bytes = 0 }
holding.messages, holding.bytes = holding.messages + 1, holding.bytes + size
if credit then
  holding[credit .. '_messages'] = (holding[credit .. '_messages'] or 0) + 1
  holding[credit .. '_bytes'] = (holding[credit .. '_bytes'] or 0) + size
end
local score = new_score(holding.messages - 1, holding.messages, held + 1)
if score then
  redis.call('ZADD', keys.tenants, score, tenant)
end

-- Spelling out `delivered` makes it too long for Redis to keep the hash as one packed list, all of
-- which it would scan for each new field.
local entry = {
  stage = 'ready', rank = rank, place = place, size = size, tenant = tenant, credit = credit,
  exempt = is_exempt or nil, delivered = false,
}
local own = packed[2] and cmsgpack.unpack(packed[2]) or { turn = nil, waiting = 0 }
own.waiting = (own.waiting or 0) + 1
if own.turn then
  redis.call('ZADD', keys.lines, '0', member)
  redis.call('HSET', keys.flow, 'e' .. args.id, cmsgpack.pack(entry),
    holding_field, cmsgpack.pack(holding), line_field, cmsgpack.pack(own))
else
  --include flow/turns
  local shared = redis.call('HGET', keys.flow, 'c' .. lane)
  shared = shared and cmsgpack.unpack(shared) or { turns = 0 }
  q.stored_limits = redis.call('HGET', keys.meta, 'limits')
  own.turn, shared.turns = turn_at(q, (shared.clock or 0) + step_of(q, tenant)), shared.turns + 1
  redis.call('ZADD', keys.lines, '0', member, '0', 't' .. lane .. own.turn .. tenant)
  redis.call('HSET', keys.flow, 'e' .. args.id, cmsgpack.pack(entry),
    holding_field, cmsgpack.pack(holding), line_field, cmsgpack.pack(own),
    'c' .. lane, cmsgpack.pack(shared))
end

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
