-- Keys: limits, permits, line:<gate>:<lane>.
-- A model call passes gates: rate limits, named by their keys, and the budgets of the jobs above it.
-- A need is {limits = {{key, requests, tokens, concurrent, per}}, tokens, cost}. Amounts are estimates.
do
  -- Calls are paced, not let through in bursts. Then no window of a provider's holds too many,
  -- and the next permit, which urgent work gets, is never far off.
  local PACE, BURST = 0.95, 0.04
  local UNCLAIMED_FOR, USUAL_REPLY = 10000, 256
  local NEVER, UNTIL_FREED = -1, math.huge
  local RATES, MEASURES, LEVELS = {'requests', 'tokens'}, {'tokens', 'cost'}, {steps = {0, 3, 6, 9}}
  local states = {}

  local function state(key)
    if not states[key] then
      local text = call('HGET', NS .. 'limits', key)
      local found = text and decode(text) or {debt = {}, unclaimed = {0, 0, 0, 0}, busy = 0, at = now}
      for _, rate in ipairs(RATES) do
        local allowed = (found.limit or NONE)[rate]
        local paid = allowed and max(0, now - found.at) * PACE * allowed / found.limit.per or math.huge
        found.debt[rate] = max(0, (found.debt[rate] or 0) - paid)
      end
      found.at, states[key] = now, found
    end
    return states[key]
  end

  local function limit_wait(limit, lane)
    local found = state(limit.key)
    if limit.per then found.limit = limit end
    local wait = (found.paused or now) - now
    for _, rate in ipairs(RATES) do
      if limit[rate] then
        wait = max(wait, (found.debt[rate] - BURST * limit[rate]) * limit.per / (PACE * limit[rate]))
      end
    end
    if wait > 0 then return math.ceil(wait) end
    if limit.concurrent and found.busy >= limit.concurrent then return UNTIL_FREED end
    -- Permits that pile up before busy workers would all be used at once.
    local paced = limit.requests or limit.tokens
    if paced and found.unclaimed[lane] >= max(2, BURST * (limit.requests or 200)) then return UNTIL_FREED end
  end

  local function spent(job, measure)
    local usage = job.usage or NONE
    if measure == 'cost' then return usage.cost or 0 end
    return (usage.input_tokens or 0) + (usage.output_tokens or 0)
  end

  -- How far calls exceed their estimates is learnt from the first, which therefore goes alone.
  local function budget_wait(owner, need)
    local held, wait = owner.held or NONE, nil
    for _, measure in ipairs(MEASURES) do
      if owner.budget[measure] then
        if not need[measure] then return NEVER end
        local total = spent(owner, measure) + need[measure] + ((owner.excess or NONE)[measure] or 0)
        if total > owner.budget[measure] then return NEVER end
        if (held.calls or 0) > 0 and (not owner.excess or total + held[measure] > owner.budget[measure]) then
          wait = UNTIL_FREED
        end
      end
    end
    return wait
  end

  local function gates(job, need)
    local found = {}
    while job do
      if job.budget then found[#found + 1] = {name = 'budget ' .. job.id, owner = job} end
      job = Records.parent(job)
    end
    for _, limit in ipairs(need.limits) do found[#found + 1] = {name = 'limit ' .. limit.key, limit = limit} end
    return found
  end

  local function line(name, lane) return NS .. 'line:' .. name .. ':' .. lane end

  local function lane_of(job) return Lanes.of(LEVELS, job.priority) end

  local function rank(job)
    local queue = Lanes.queue(job.queue)
    return Lanes.rank(queue, Lanes.of(queue, job.priority), job.created * 1000)
  end

  local function first(name)
    local winner
    for lane = 1, 4 do
      local id = call('ZRANGEBYSCORE', line(name, lane), '-inf', '+inf', 'LIMIT', 0, 1)[1]
      local job = id and Records.get(id)
      if id and not (job and job.line == name) then
        call('ZREM', line(name, lane), id)
        return first(name)
      end
      if job and not (winner and Lanes.before(rank(winner), rank(job))) then winner = job end
    end
    return winner
  end

  -- Returns the first gate that does not let a job through, and for how long.
  local function refusal(job, need)
    local refused, delay
    for _, gate in ipairs(gates(job, need)) do
      local wait
      if gate.owner then wait = budget_wait(gate.owner, need) else wait = limit_wait(gate.limit, lane_of(job)) end
      if wait == NEVER then return gate, wait end
      if not refused and not wait and gate.name ~= job.line then
        local ahead = first(gate.name)
        if ahead and (not job.line or Lanes.before(rank(ahead), rank(job))) then wait = UNTIL_FREED end
      end
      if wait and not refused then refused, delay = gate, wait end
    end
    return refused, delay
  end

  local function grant(job, need, holder)
    local permit = {need = need, limits = {}, budgets = {}, lane = lane_of(job), unclaimed = holder == job.id}
    for _, gate in ipairs(gates(job, need)) do
      if gate.owner then
        local owner, amounts = gate.owner, {id = gate.owner.id}
        owner.held = owner.held or {calls = 0, tokens = 0, cost = 0}
        owner.held.calls = owner.held.calls + 1
        for _, measure in ipairs(MEASURES) do
          amounts[measure] = (need[measure] or 0) + ((owner.excess or NONE)[measure] or 0)
          owner.held[measure] = owner.held[measure] + amounts[measure]
        end
        permit.budgets[#permit.budgets + 1] = amounts
        Records.save(owner)
      else
        local found = state(gate.limit.key)
        local tokens = need.tokens + (found.excess or USUAL_REPLY)
        found.busy, found.debt.requests = found.busy + 1, found.debt.requests + 1
        found.debt.tokens = found.debt.tokens + tokens
        if permit.unclaimed then found.unclaimed[permit.lane] = found.unclaimed[permit.lane] + 1 end
        permit.limits[#permit.limits + 1] = {key = gate.limit.key, tokens = tokens}
      end
    end
    call('HSET', NS .. 'permits', holder, encode(permit))
    job.permit = true
    Records.save(job)
  end

  local function leave(job)
    call('ZREM', line(job.line, lane_of(job)), job.id)
    job.line = nil
  end

  local function stand(job, name)
    if job.line then leave(job) end
    job.line = name
    call('ZADD', line(name, lane_of(job)), job.created, job.id)
    Records.save(job)
    Chores.serve(name)
  end

  -- For a running job. Returns nothing when it may call, and otherwise the gate in its way.
  function Limits.acquire(job, need)
    if job.permit then return nil end
    local gate, wait = refusal(job, need)
    if not gate then return grant(job, need, job.token) end
    if wait ~= NEVER then return {gate = gate.name} end
    local owner = gate.owner
    return {gate = gate.name, name = owner.name, budget = owner.budget,
      spent = {tokens = spent(owner, 'tokens'), cost = spent(owner, 'cost')}}
  end

  function Limits.join(job, need)
    local all = gates(job, need)
    job.need = need
    stand(job, (refusal(job, need) or all[#all]).name)
  end

  -- Wakes as many as the gate admits, each with its permit. Returns false if this script ran out of time.
  function Limits.serve(name)
    while Chores.spend(3) do
      local job = first(name)
      if not job then return true end
      local need = job.need
      local gate, wait = refusal(job, need)
      if not gate or wait == NEVER then
        leave(job)
        job.need = nil
        if not gate then
          grant(job, need, job.id)
          Timers.set('permit ' .. job.id, UNCLAIMED_FOR)
        end
        Jobs.enqueue(job, true)
      elseif gate.name ~= name then
        stand(job, gate.name)
      else
        if wait ~= UNTIL_FREED then Timers.set('limit ' .. name, wait) end
        return true
      end
    end
    return false
  end

  local function remove_permit(holder)
    local text = call('HGET', NS .. 'permits', holder)
    if not text then return nil end
    call('HDEL', NS .. 'permits', holder)
    local permit = decode(text)
    for _, share in ipairs(permit.limits) do
      local unclaimed = state(share.key).unclaimed
      if permit.unclaimed then unclaimed[permit.lane] = max(0, unclaimed[permit.lane] - 1) end
      Chores.serve('limit ' .. share.key)
    end
    if permit.unclaimed then Timers.clear('permit ' .. holder) end
    permit.unclaimed = nil
    return permit
  end

  function Limits.take_up(job, token)
    local permit = remove_permit(job.id)
    if permit then call('HSET', NS .. 'permits', token, encode(permit)) else job.permit = nil end
  end

  -- Ends a permit: what was reserved gives way to what was used.
  function Limits.settle(holder, usage)
    local permit = remove_permit(holder)
    if not permit then return end
    local used = usage and {tokens = usage.input_tokens + usage.output_tokens, cost = usage.cost}
    for _, share in ipairs(permit.limits) do
      local found = state(share.key)
      found.busy = max(0, found.busy - 1)
      found.debt.tokens = max(0, found.debt.tokens - share.tokens + (used and used.tokens or 0))
      if used then
        local excess = max(0, used.tokens - permit.need.tokens)
        found.excess = 0.8 * (found.excess or excess) + 0.2 * excess
      end
    end
    for _, share in ipairs(permit.budgets) do
      local owner = Records.get(share.id)
      if owner and owner.held then
        owner.held.calls = owner.held.calls - 1
        if used then owner.excess = owner.excess or {tokens = 0, cost = 0} end
        for _, measure in ipairs(MEASURES) do
          owner.held[measure] = owner.held[measure] - share[measure]
          if used then
            owner.excess[measure] = max(owner.excess[measure], used[measure] - (permit.need[measure] or 0))
          end
        end
        Records.save(owner)
        Chores.serve('budget ' .. owner.id)
      end
    end
  end

  function Limits.withdraw(job)
    if job.line then
      Chores.serve(job.line)
      leave(job)
    end
    if job.permit then Limits.settle(job.id) end
    job.need, job.permit = nil, nil
  end

  function Limits.pause(key, delay)
    local found = state(key)
    found.paused = max(found.paused or 0, now + delay)
  end

  function Limits.waiting(key)
    local count = 0
    for lane = 1, 4 do count = count + call('ZCARD', line('limit ' .. key, lane)) end
    return count
  end

  function Limits.flush()
    for key, found in pairs(states) do call('HSET', NS .. 'limits', key, encode(found)) end
  end
end
