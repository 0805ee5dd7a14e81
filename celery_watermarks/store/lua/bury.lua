-- Turns claimed messages into dead letters. Those that another has claimed since are left alone.
--
-- Keys: one queue's.
-- Arguments: for each message an id, a token, the reason, a detail, the exception, its traceback,
--   the worker, and 1 if whoever waits for it has yet to be told.
-- Outcome: {'done', events}
--include queue episode delivery letters

local q = open_queue(1)
for i = 1, #ARGV, 8 do
  local delivery = read_delivery(q, ARGV[i])
  if delivery and delivery.token == ARGV[i + 1] then
    local death = {
      reason = ARGV[i + 2], detail = ARGV[i + 3], exception = ARGV[i + 4],
      traceback = ARGV[i + 5], worker = ARGV[i + 6], starts = delivery.starts + 1,
    }
    bury(q, ARGV[i], death, ARGV[i + 7] == '1')
  end
end
review_episode(q)
save(q)
return { 'done', events }
