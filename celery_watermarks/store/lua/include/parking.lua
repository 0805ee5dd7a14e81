-- A task that its worker did not know is parked: scheduled for the end of its grace, and listed in
-- `parked`, from where a worker that knows it takes it sooner. Sending it round and round instead
-- would keep the other workers from the tasks that they do know.
--
-- A member of `parked` is the digest of the task's name, the message's place, and its id.
--include schedule

local DIGEST_LENGTH, PLACE_LENGTH = 12, 16
local MOST_PARKED_LOOKED_AT = 100

local function park(q, id, delivery, digest, grace_ms)
  if delivery.grace_ends == 0 then
    delivery.grace_ends = now + grace_ms
  end
  defer(q, id, delivery, delivery.grace_ends)
  redis.call('ZADD', q.keys.parked, 0, digest .. string.format('%016.0f', delivery.place) .. id)
  set(q, 'parking', true)
  wake(q, 1)
end

-- Nothing, if the message has left the schedule in some other way.
local function parked_id(q, member)
  local id = string.sub(member, DIGEST_LENGTH + PLACE_LENGTH + 1)
  return is_scheduled(q, id) and id
end

-- `digests` are those of the names that the caller knows, end to end.
local function unpark(q, digests, most)
  for at = 1, #digests, DIGEST_LENGTH do
    local digest = string.sub(digests, at, at + DIGEST_LENGTH - 1)
    for _, member in ipairs(redis.call('ZRANGE', q.keys.parked, '[' .. digest, '(' .. digest .. ':',
      'BYLEX', 'LIMIT', 0, most)) do
      redis.call('ZREM', q.keys.parked, member)
      local id = parked_id(q, member)
      if id then
        promote(q, id, read_delivery(q, id))
        most = most - 1
      end
    end
  end
end

local function parked_digests(q)
  local digests, from = {}, '-'
  for _ = 1, MOST_PARKED_LOOKED_AT do
    local member = redis.call('ZRANGE', q.keys.parked, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    if not member then
      set(q, 'parking', digests[1] ~= nil)
      break
    elseif parked_id(q, member) then
      digests[#digests + 1] = string.sub(member, 1, DIGEST_LENGTH)
      from = '(' .. digests[#digests] .. ':'
    else
      redis.call('ZREM', q.keys.parked, member)
    end
  end
  return digests
end
