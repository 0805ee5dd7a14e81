-- The last step of a script that has changed a queue. It also keeps a transient queue alive.
--include queue ready lease

-- Runs a command on each key that a transient queue can have.
local function on_transient_keys(q, command, ...)
  local groups = { { q.keys.meta, q.keys.messages }, { ready_keys(q) }, { lease_keys(q) } }
  for _, group in ipairs(groups) do
    for _, key in ipairs(group) do
      redis.call(command, key, ...)
    end
  end
end

local function save(q)
  if q.records then
    flow_control(q).save_flow(q)
  end
  if q.flow then
    save_flow_totals(q)
  end
  write_changes(q)
  if q.ttl then
    on_transient_keys(q, 'PEXPIRE', q.ttl)
  end
end
