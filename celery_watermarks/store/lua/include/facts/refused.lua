-- Whose sends were refused in each of the last few minutes. A field of `meta` that is named
-- `refused:<minute>:<kind>:<name>` counts those of a tenant, a task or a producer.
-- `refused:<minute>` counts them all, and `refused:<minute>:<kind>` the names.
--include clock

local MINUTE_MS, MINUTES_OF_REFUSALS = 60 * 1000, 5
-- Whoever floods a queue is almost sure to be among the first so many of a minute.
local MOST_REFUSED_NAMES, LONGEST_REFUSED_NAME = 20, 200

local function blame(meta, kind, name, amount)
  if not name or name == '' then
    return
  end
  local field = kind .. ':' .. string.sub(name, 1, LONGEST_REFUSED_NAME)
  if redis.call('HINCRBY', meta, field, digits(amount)) == amount
    and redis.call('HINCRBY', meta, kind, '1') > MOST_REFUSED_NAMES then
    redis.call('HDEL', meta, field)
  end
end

local function note_refused(meta, amount, tenant, task, producer)
  local minute = 'refused:' .. digits(math.floor(now / MINUTE_MS))
  redis.call('HINCRBY', meta, minute, digits(amount))
  blame(meta, minute .. ':tenant', tenant, amount)
  blame(meta, minute .. ':task', task, amount)
  blame(meta, minute .. ':producer', producer, amount)
end

local function forget_refusals(q)
  for _, field in ipairs(redis.call('HKEYS', q.keys.meta)) do
    local minute = string.match(field, '^refused:(%d+)')
    if minute and math.abs(math.floor(now / MINUTE_MS) - minute) >= MINUTES_OF_REFUSALS then
      redis.call('HDEL', q.keys.meta, field)
    end
  end
end
