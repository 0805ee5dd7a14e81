-- For how long a queue remembers the ids of messages that have left it, and how many.

local RECENT_MS = 5 * 60 * 1000
local MOST_REMEMBERED = 100000
-- Trimming once in so many ids keeps up, for next to nothing.
local TRIM_EVERY = 256
