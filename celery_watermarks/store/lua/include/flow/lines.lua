-- Lines. A line is some messages in order, and all of a queue's are in the sorted set `lines`, which
-- sorts by member. A member is the line's name, a tick, a NUL and the message's id.
--
-- A name starts with `w` for a tenant's line in a rotation (turns.lua), `l` for a throttled line and
-- `o` for an ordering key's (stages.lua). The members that start with `t` are turns.

local TICK_DIGITS = 15

local function member_of(line, tick, id)
  return line .. string.format('%015d', tick) .. '\0' .. id
end

-- The first members with a prefix, from the front or from behind `after`.
local function members_under(q, prefix, most, after)
  return redis.call('ZRANGE', q.keys.lines, after and '(' .. after or '[' .. prefix,
    '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', '0', digits(most))
end

local function id_in(member, line)
  return string.sub(member, #line + TICK_DIGITS + 2)
end

local function tick_in(member, line)
  return string.sub(member, #line + 1, #line + TICK_DIGITS) + 0
end

local function first_in(q, line)
  local member = members_under(q, line, 1)[1]
  return member and id_in(member, line)
end
