-- Lines. A line is some messages in order, and all of a queue's are in the sorted set `lines`,
-- which sorts by member. A member is the line's name, a tick, a NUL and the message's id.
--
-- A name starts with `w` for a tenant's line in a rotation (turns.lua), `l` for a throttled line
-- and `o` for an ordering key's (stages.lua). The members that start with `t` are turns.
--
-- A claim would spend most of its time on commands that change one member each. So changes wait in
-- `q.members`, until the end of the script or until something is read that they may concern.
--include flow/records

local TICK_DIGITS = 15
-- The rotation of the ready messages. A gate's has the gate's name.
local READY = 'R'

local function lane_name(rotation, rank)
  return rotation .. string.format('%04d', rank)
end

local function line_name(lane, tenant)
  return 'w' .. lane .. string.format('%03d', #tenant) .. tenant
end

local function member_of(line, tick, id)
  return line .. string.format('%015d', tick) .. '\0' .. id
end

-- `line` is the name of the member's line, or 't' for a turn.
local function set_member(q, line, member, is_present)
  q.members[member], q.members_of[line] = is_present, true
end

local function set_in_line(q, line, tick, id, is_present)
  set_member(q, line, member_of(line, tick, id), is_present)
end

local function write_members(q)
  if next(q.members) then
    local added, removed, n = new_list(), new_list(), 0
    for member, is_present in pairs(q.members) do
      if is_present then
        added[n + 1], added[n + 2], n = '0', member, n + 2
      else
        removed[#removed + 1] = member
      end
    end
    call_in_parts('ZADD', q.keys.lines, added)
    call_in_parts('ZREM', q.keys.lines, removed)
    q.members, q.members_of = {}, {}
  end
end

local function read_members(q, prefix, most, after)
  return redis.call('ZRANGE', q.keys.lines, after and '(' .. after or '[' .. prefix,
    '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', '0', digits(most))
end

-- The first members with any prefix, from the front or from behind `after`.
local function members_under(q, prefix, most, after)
  write_members(q)
  return read_members(q, prefix, most, after)
end

-- The first members of one line.
local function front_of(q, line, most)
  if q.members_of[line] then
    write_members(q)
  end
  return read_members(q, line, most)
end

local function id_in(member, line)
  return string.sub(member, #line + TICK_DIGITS + 2)
end

local function tick_in(member, line)
  return string.sub(member, #line + 1, #line + TICK_DIGITS) + 0
end

local function first_in(q, line)
  local member = front_of(q, line, 1)[1]
  return member and id_in(member, line)
end
