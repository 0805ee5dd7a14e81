-- An episode opens at the soft mark, or else at the first refusal, and closes at half of that.

-- A tiny mark has no room for hysteresis, so time bounds the noise too: the last episode
-- allowed in a window stays open until the window ends.
local EPISODE_WINDOW_MS = 60 * 1000
local EPISODES_PER_WINDOW = 3

local function episode_window(q)
  local window = redis.call('HMGET', q.keys.meta, 'window_ends', 'window_episodes')
  local ends = tonumber(window[1]) or 0
  if ends <= now then
    return now + EPISODE_WINDOW_MS, 0
  end
  return ends, tonumber(window[2])
end

local function open_episode(q)
  if not q.episode then
    local ends, episodes = episode_window(q)
    redis.call('HSET', q.keys.meta, 'window_ends', ends, 'window_episodes', episodes + 1)
    set(q, 'episode', true)
    count(q, 'episodes', 1)
    announce(q, 'opened', depth(q), q.limits.soft or q.limits.hard)
  end
end

local function review_episode(q)
  local mark, hard_bytes = q.limits.soft or q.limits.hard, q.limits.hard_bytes
  if not q.episode then
    if mark and q.held >= mark and q.held > 0 and depth(q) >= mark then
      open_episode(q)
    end
  elseif (not mark or depth(q) <= mark / 2) and (not hard_bytes or q.bytes <= hard_bytes / 2) then
    local ends, episodes = episode_window(q)
    if episodes >= EPISODES_PER_WINDOW then
      remind(q, ends)
    else
      set(q, 'episode', false)
      announce(q, 'closed', depth(q), mark)
    end
  end
end
