-- An episode is a time in which a queue is backed up. It opens at the soft mark or at
-- `soft_wait`, or else at the first refusal, and closes at half of those.
--include queue flow_control

-- A window allows only a few episodes, and the last stays open until the window ends. Otherwise a
-- queue with a tiny mark would open and close one with every other message.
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
    redis.call('HSET', q.keys.meta, 'window_ends', ends, 'window_episodes', episodes + 1,
      'episode_since', now)
    set(q, 'episode', true)
    count(q, 'episodes', 1)
    announce(q, 'opened', depth(q), limits_of(q).soft or limits_of(q).hard)
  end
end

local function waits_longer(q, seconds)
  --include waiting
  return backlog_wait(q) > seconds * 1000
end

local function review_episode(q)
  local limits = limits_of(q)
  local mark, hard_bytes = limits.soft or limits.hard, limits.hard_bytes
  local wait = limits.soft_wait or limits.hard_wait
  if not q.episode then
    if mark and q.held >= mark and q.held > 0 and depth(q) >= mark
      or limits.soft_wait and waits_longer(q, wait) then
      open_episode(q)
    end
  elseif (not mark or depth(q) <= mark / 2) and (not hard_bytes or q.bytes <= hard_bytes / 2)
    and not (wait and waits_longer(q, wait / 2)) then
    local ends, episodes = episode_window(q)
    if episodes >= EPISODES_PER_WINDOW then
      remind(q, ends)
    else
      --include facts/past_episodes
      note_closed_episode(q)
      set(q, 'episode', false)
      revoke_pass(q)
      announce(q, 'closed', depth(q), mark)
    end
  end
end
