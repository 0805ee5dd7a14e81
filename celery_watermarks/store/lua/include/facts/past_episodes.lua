-- The episodes that have closed: the field `episodes` of `history` has each one's start and end.
--include queue

local SPAN, SPAN_LENGTH = '<dd', 16
local MOST_PAST_EPISODES = 500
-- A queue that hovers at its mark would otherwise use them all up in a few hours.
local JOINED_WITHIN_MS = 60 * 1000

local function note_closed_episode(q)
  local start = tonumber(redis.call('HGET', q.keys.meta, 'episode_since')) or now
  local past = redis.call('HGET', q.keys.history, 'episodes') or ''
  if past ~= '' then
    local last_start, last_end = struct.unpack(SPAN, string.sub(past, -SPAN_LENGTH))
    if start - last_end < JOINED_WITHIN_MS then
      start, past = last_start, string.sub(past, 1, -SPAN_LENGTH - 1)
    end
  end
  past = past .. struct.pack(SPAN, start, now)
  redis.call('HSET', q.keys.history, 'episodes',
    string.sub(past, -MOST_PAST_EPISODES * SPAN_LENGTH))
end
