-- Reads one series of a queue's history, as if a sample had just been taken. Changes nothing.
--
-- Keys: one queue's.
--args step_ms:number
-- Outcome: {the time, when the history began or 0, its points end to end in no order, the past
--   episodes, when the open one began or 0}. Times are in ms.
--include queue facts/sample facts/points

local q, points = open_queue(1), {}
local sample = next_sample(q)
for _, field in ipairs(redis.call('HKEYS', q.keys.history)) do
  if tonumber(string.match(field, '^%d+')) == args.step_ms then
    points[#points + 1] = redis.call('HGET', q.keys.history, field)
  end
end
for _, series in ipairs(SERIES) do
  if series.step == args.step_ms then
    local point, finished = next_points(q, series, sample)
    points[#points + 1] = (finished and pack_point(finished) or '') .. pack_point(point)
  end
end
return {
  now, (q.sampled_at > 0 or q.held > 0) and sample.began or 0, table.concat(points),
  redis.call('HGET', q.keys.history, 'episodes') or '',
  q.episode and tonumber(redis.call('HGET', q.keys.meta, 'episode_since')) or 0,
}
