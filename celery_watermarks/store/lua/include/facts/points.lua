-- The points of a queue's history, in the hash `history`. There is a series of minutes and one of
-- hours. Each has its unfinished point in the field `open:<step>`, and its finished ones end to end
-- in fields `<step>:<when the chunk ends>`, since a field for each would take twice the memory.
--
-- A point in which nothing happened is not stored. The next one has the depth and the age with
-- which it began, and from those store/facts/history.py fills the gap.
--include queue waiting facts/histograms

local HOUR_MS = 60 * 60 * 1000
local DAY_MS = 24 * HOUR_MS
local SERIES = {
  { step = 60 * 1000, chunk = HOUR_MS, kept = DAY_MS },
  { step = HOUR_MS, chunk = DAY_MS, kept = 7 * DAY_MS },
}
local POINT = '<I4I4I4ffI4I4I4I4BBB'
local COUNTS = { 'sent', 'refused', 'acknowledged', 'buried' }

local function pack_point(point)
  local waits = percentiles(point.waits)
  return struct.pack(POINT, point.at / 1000, point.first_depth, point.depth, point.first_age,
    point.age,
    point.sent, point.refused, point.acknowledged, point.buried, waits[1], waits[2], waits[3])
end

local function read_open_point(q, series)
  local packed = redis.call('HGET', q.keys.history, 'open:' .. series.step)
  return packed and cmsgpack.unpack(packed) or nil
end

local function write_open_point(q, series, point)
  redis.call('HSET', q.keys.history, 'open:' .. series.step, cmsgpack.pack(point))
end

-- The open point after a sample, and the one that this finishes if that is worth keeping.
-- It changes nothing.
local function next_points(q, series, sample)
  sample.depth, sample.age = sample.depth or depth(q), sample.age or longest_wait(q)
  local point, at = read_open_point(q, series), now - now % series.step
  local is_eventful = false
  if point then
    point.depth = math.max(point.depth, sample.depth)
    point.age = math.max(point.age, sample.age - math.max(now - point.at - series.step, 0))
    is_eventful = point.age > 0 or sample.depth ~= point.first_depth or next(point.waits) ~= nil
    for _, name in ipairs(COUNTS) do
      point[name] = point[name] + sample.added[name]
      is_eventful = is_eventful or point[name] > 0
    end
    if point.at == at then
      return point
    end
  end
  return {
    at = at, first_depth = sample.depth, depth = sample.depth, first_age = sample.age - (now - at),
    age = sample.age, sent = 0, refused = 0, acknowledged = 0, buried = 0, waits = {},
  }, is_eventful and point or nil
end

local function forget_points(q)
  for _, field in ipairs(redis.call('HKEYS', q.keys.history)) do
    local step, ends = string.match(field, '^(%d+):(%d+)$')
    for _, series in ipairs(SERIES) do
      if tonumber(step) == series.step and ends + series.kept < now then
        redis.call('HDEL', q.keys.history, field)
      end
    end
  end
end

local function add_to_points(q, sample)
  for _, series in ipairs(SERIES) do
    local point, finished = next_points(q, series, sample)
    write_open_point(q, series, point)
    if finished then
      local chunk_ends = finished.at - finished.at % series.chunk + series.chunk
      local field = series.step .. ':' .. digits(chunk_ends)
      local chunk = redis.call('HGET', q.keys.history, field)
      redis.call('HSET', q.keys.history, field, (chunk or '') .. pack_point(finished))
      if not chunk then
        forget_points(q)
      end
    end
  end
  sample.depth, sample.age = nil, nil
end

local function add_waits(q, flat)
  for _, series in ipairs(SERIES) do
    local point = read_open_point(q, series)
    if point then
      add_to_histogram(point.waits, flat)
      write_open_point(q, series, point)
    end
  end
end
