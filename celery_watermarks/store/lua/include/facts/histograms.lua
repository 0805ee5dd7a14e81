-- A histogram of durations is a table of bucket -> weight. store/facts/histograms.py defines the
-- buckets.

-- `flat` is each bucket followed by its count.
local function add_to_histogram(histogram, flat)
  for i = 1, #flat, 2 do
    histogram[flat[i]] = (histogram[flat[i]] or 0) + flat[i + 1]
  end
  return histogram
end

local function total_weight(histogram)
  local total = 0
  for _, weight in pairs(histogram) do
    total = total + weight
  end
  return total
end

-- The buckets of the 50th, 95th and 99th percentiles, which are 0 if it is empty.
local function percentiles(histogram)
  local buckets, found = {}, { 0, 0, 0 }
  for bucket in pairs(histogram) do
    buckets[#buckets + 1] = bucket
  end
  table.sort(buckets)
  local total, below = total_weight(histogram), 0
  for _, bucket in ipairs(buckets) do
    for i, share in ipairs({ 0.5, 0.95, 0.99 }) do
      found[i] = below < share * total and bucket or found[i]
    end
    below = below + histogram[bucket]
  end
  return found
end
