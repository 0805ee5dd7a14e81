-- Lists a page of the ready or blocked messages that are under flow control. Changes nothing.
--
-- Keys: one queue's.
--args prefix most:number  -- Which lines: see include/flow/lines.lua.
--args after  -- The cursor of the last message on the page before, or '' for the first page.
-- Outcome: for each message {id, cursor, rank, when it was sent in ms, its gate or ''}
--include ready

local q, page = open_queue(1), {}
local after = args.after ~= '' and args.after
for i, one in ipairs(flow_control(q).list_lines(q, args.prefix, args.most, after)) do
  local entry = one.entry
  local sent = string.format('%.2f', sent_at(entry.place))
  page[i] = { one.id, one.member, entry.rank, sent, entry.gate or '' }
end
return page
