-- Lists a page of the plain messages that are ready, in the order of claims. Changes nothing.
--
-- Keys: one queue's.
--args most:number
--args after:number?  -- The place of the last message on the page before, or '' for the first page.
-- Outcome: for each message {id, place, lane, when it was sent in ms}. The last is a string, since
--   Redis would cut off its fraction.
--include ready

local page = {}
for i, entry in ipairs(list_plain({ keys = queue_keys(1) }, args.most, args.after)) do
  local sent = string.format('%.2f', sent_at(entry.place))
  page[i] = { entry.id, entry.place, lane_of(entry.place), sent }
end
return page
