-- The field `sample` of `meta`: the counters as they were `seen` at the last sample, when the
-- history `began`, the rates of `refusals` and of `deaths`, and the `streak` of deaths.
--include queue facts/rates

-- A producer with a pass takes no samples, and asks for a new one after this long.
local LONGEST_UNSAMPLED_MS = 2000

local function read_counters(q)
  local stored = redis.call('HMGET', q.keys.meta, 'sample', 'count:accepted', 'count:refused',
    'count:acknowledged', 'count:buried:expired', 'count:buried:maxlen', 'count:buried:failed',
    'count:buried:delivery_limit', 'count:buried:interrupted', 'count:buried:rejected',
    'count:buried:unregistered', 'count:buried:undecodable')
  local function sum(first, last)
    local total = 0
    for i = first, last do
      total = total + (stored[i] or 0)
    end
    return total
  end
  return stored[1] and cmsgpack.unpack(stored[1]), {
    sent = sum(2, 2), refused = sum(3, 3), acknowledged = sum(4, 4), buried = sum(5, 12),
    died = sum(7, 12),
  }
end

-- The sample as of now, with what was `added` to each counter since the last. It changes nothing.
local function next_sample(q)
  local last, seen = read_counters(q)
  last = last or { seen = seen, began = now }
  local added, since = {}, math.min(q.sampled_at, now)
  for name, total in pairs(seen) do
    added[name] = math.max(total - last.seen[name], 0)
  end
  local at = since + math.min(now - since, LONGEST_UNSAMPLED_MS) / 2
  return {
    seen = seen, added = added, began = last.began,
    refusals = add_to_rate(last.refusals, added.refused, at, since),
    deaths = add_to_rate(last.deaths, added.died, at, since),
    streak = add_to_streak(last.streak, added.died, added.acknowledged, at),
  }
end

local function write_sample(q, sample)
  sample.added, q.sampled_at = nil, now
  redis.call('HSET', q.keys.meta, 'sample', cmsgpack.pack(sample), 'sampled_at', digits(now))
end
