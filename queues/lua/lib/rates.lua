-- Keys: limits. One rate limit as a gate (see limits.lua): when it opens, and what a call takes from it.
local Rates = {}
do
  -- Calls are paced, not let through in bursts. Then no window of a provider's holds too many,
  -- and the next permit, which urgent work gets, is never far off.
  local PACE, BURST, SLICES = 0.95, 0.04, 50
  local USUAL_REPLY, USUAL_PILE = 256, 8
  local MEASURES = {'requests', 'tokens'}
  local states = {}

  local function state(key)
    if not states[key] then
      local text = call('HGET', NS .. 'limits', key)
      local found = text and decode(text) or {debt = {}, unclaimed = {0, 0, 0, 0}, busy = 0, at = now}
      for _, measure in ipairs(MEASURES) do
        local allowed = (found.limit or NONE)[measure]
        local paid = allowed and max(0, now - found.at) * PACE * allowed / found.limit.per or math.huge
        found.debt[measure] = max(0, (found.debt[measure] or 0) - paid)
      end
      found.window = found.window or {}
      while found.window[1] and found.window[1].ends <= now do table.remove(found.window, 1) end
      found.at, states[key] = now, found
    end
    return states[key]
  end

  local function estimate(found, limit, need)
    return min(limit.tokens, need.tokens + (found.excess or need.capped and 0 or USUAL_REPLY))
  end

  -- Pacing alone would let the last call of a period overhang it, which matters when calls are large.
  local function until_room(found, limit, need)
    local over, ends = estimate(found, limit, need) - limit.tokens, now
    for _, slice in ipairs(found.window) do over = over + slice.tokens end
    for _, slice in ipairs(found.window) do
      if over <= 0 then break end
      over, ends = over - slice.tokens, slice.ends
    end
    return ends - now
  end

  function Rates.paused(key) return (state(key).paused or 0) > now end

  function Rates.pause(key, delay)
    local found = state(key)
    found.paused = max(found.paused or 0, now + delay)
  end

  -- Nothing if the call may go, and otherwise milliseconds: math.huge until another permit moves on.
  function Rates.wait(limit, need, lane)
    local found = state(limit.key)
    if limit.per then found.limit = limit end
    local wait = max((found.paused or now) - now, limit.tokens and until_room(found, limit, need) or 0)
    for _, measure in ipairs(MEASURES) do
      local allowed = limit[measure]
      if allowed then wait = max(wait, (found.debt[measure] - BURST * allowed) * limit.per / (PACE * allowed)) end
    end
    if wait > 0 then return math.ceil(wait) end
    if limit.concurrent and found.busy >= limit.concurrent then return math.huge end
    -- Permits that pile up before busy workers would all be used at once.
    if found.unclaimed[lane] >= (limit.requests and max(2, BURST * limit.requests) or USUAL_PILE) then
      return math.huge
    end
  end

  -- Returns the call's share.
  function Rates.take(limit, need)
    local found, share = state(limit.key), {key = limit.key}
    found.busy, found.debt.requests = found.busy + 1, found.debt.requests + 1
    if limit.tokens then
      -- A slice outlasts its period a little, since the provider sees a call later than we do.
      local step, window = math.ceil(limit.per / SLICES), found.window
      share.tokens, share.ends = math.ceil(estimate(found, limit, need)), now - now % step + limit.per + 2 * step
      if (window[#window] or NONE).ends ~= share.ends then window[#window + 1] = {ends = share.ends, tokens = 0} end
      window[#window].tokens = window[#window].tokens + share.tokens
      found.debt.tokens = found.debt.tokens + share.tokens
    end
    return share
  end

  -- A share has a lane for as long as its permit waits for a worker.
  function Rates.pile(share, lane)
    local unclaimed = state(share.key).unclaimed
    share.lane, unclaimed[lane] = lane, unclaimed[lane] + 1
  end

  function Rates.claim(share)
    local unclaimed = state(share.key).unclaimed
    if share.lane then unclaimed[share.lane] = max(0, unclaimed[share.lane] - 1) end
    share.lane = nil
  end

  function Rates.settle(share, need, used)
    local found = state(share.key)
    found.busy = max(0, found.busy - 1)
    if not share.tokens then return end
    local change = (used and used.tokens or 0) - share.tokens
    found.debt.tokens = max(0, found.debt.tokens + change)
    for _, slice in ipairs(found.window) do
      if slice.ends == share.ends then slice.tokens = slice.tokens + change end
    end
    if used then
      local excess = max(0, used.tokens - need.tokens)
      found.excess = 0.8 * (found.excess or excess) + 0.2 * excess
    end
  end

  function Rates.flush()
    for key, found in pairs(states) do call('HSET', NS .. 'limits', key, encode(found)) end
  end
end
