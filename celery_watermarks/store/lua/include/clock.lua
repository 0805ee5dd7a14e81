-- Redis's time, which every script goes by, the units that scores are made of, and a few helpers.

-- A tick is 10 microseconds. A queue gives out each tick once, so it tells both order and age.
local TICKS_PER_MS = 100
-- A score of `lane * LANE + tick` sorts by lane first. Sixteen lanes fit in a double's 53 bits.
local LANE = 2 ^ 49
local NEVER = 2 ^ 52

local clock = redis.call('TIME')
-- In milliseconds.
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A whole number as a command's argument. Redis would format it as a float, which is slower.
local function digits(number)
  return string.format('%d', number)
end

-- An empty list with room for a claim's worth of values. That is much quicker than letting it grow.
local function new_list()
  return { nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil }
end

-- The same for a table of seventeen to thirty-two keys.
local function new_map()
  return {
    a = nil, b = nil, c = nil, d = nil, e = nil, f = nil, g = nil, h = nil, i = nil,
    j = nil, k = nil, l = nil, m = nil, n = nil, o = nil, p = nil, q = nil,
  }
end
