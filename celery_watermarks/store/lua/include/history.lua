-- Keeps a queue's history and its rates of refusals and failures, at no cost to each task. Scripts
-- only add to counters, and about once a second one of them takes a sample of those.
--
-- A script calls `keep_history` before it changes anything. So whatever a sample finds happened
-- just after the one before, however long ago that was, and the depth has not changed since.
--include queue ready lease drain

local function keep_history(q)
  if q.epoch and math.abs(now - q.sampled_at) >= HISTORY_SAMPLE_MS then
    --include facts/sample facts/points facts/refused
    local sample = next_sample(q)
    add_to_points(q, sample)
    if math.floor(now / MINUTE_MS) ~= math.floor(q.sampled_at / MINUTE_MS) then
      forget_refusals(q)
    end
    write_sample(q, sample)
  end
end
