-- Reads what workers have reported of each task. Changes nothing.
--
-- Keys: one queue's.
-- Outcome: each task's name, followed by the JSON of its figures.
--include facts/runs

local keys = queue_keys(1)
local fields, found = redis.call('HGETALL', keys.runs), {}
for i = 1, #fields, 2 do
  if fields[i] ~= 'all' then
    found[#found + 1] = string.sub(fields[i], #'task:' + 1)
    found[#found + 1] = cjson.encode(summarise_runs(cmsgpack.unpack(fields[i + 1])))
  end
end
return found
