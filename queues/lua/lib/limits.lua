-- Keys: permits, scouts, line:<gate>:<lane>.
-- A model call needs a permit from all its gates at once: the budgets of the jobs above it (budgets.lua),
-- then its rate limits (rates.lua), the model's own last. Until then it stands in the line of one of them.
-- A need is {limits = {{key, requests, tokens, concurrent, per}}, tokens, cost, capped, doubt = {tokens, cost}}:
-- the call's estimates, whether they cover its reply, and by how much they might fall short.
do
  local PERMITS, SCOUTS = NS .. 'permits', NS .. 'scouts'
  local UNCLAIMED_FOR, TURN, LEVELS = 10000, 30, {steps = {0, 3, 6, 9}}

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

  local function before(one, other)
    local function rank(job)
      local queue = Lanes.queue(job.queue)
      return Lanes.rank(queue, Lanes.of(queue, job.priority), (job.since or job.created) * 1000)
    end
    return Lanes.before(rank(one), rank(other))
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
      if job and not (winner and before(winner, job)) then winner = job end
    end
    return winner
  end

  local function exhausted(all, need)
    for _, gate in ipairs(all) do
      if gate.owner and Budgets.exhausted(gate.owner, need) then return gate end
    end
  end

  local function closed_for(gate, job, need)
    if gate.owner then return Budgets.wait(gate.owner, need) end
    return Rates.wait(gate.limit, need, lane_of(job))
  end

  -- The first gate that is closed, or has others in its line who come first. All come before a newcomer.
  local function obstacle(all, job, need)
    for place, gate in ipairs(all) do
      if gate.name ~= job.line then
        if closed_for(gate, job, need) then return gate, place end
        local ahead = first(gate.name)
        if ahead and (not job.line or before(ahead, job)) then return gate, place end
      end
    end
  end

  local function grant(all, job, need)
    local permit = {need = {tokens = need.tokens, cost = need.cost}, limits = {}, budgets = {}}
    for _, gate in ipairs(all) do
      if gate.owner then
        table.insert(permit.budgets, Budgets.take(gate.owner, need))
      else
        table.insert(permit.limits, Rates.take(gate.limit, need))
      end
    end
    job.permit = true
    Records.save(job)
    return permit
  end

  -- A permit is kept under the job's id while it waits for a worker, and then under the lease's token.
  local function await_worker(job, permit)
    for _, share in ipairs(permit.limits) do Rates.pile(share, lane_of(job)) end
    call('HSET', PERMITS, job.id, encode(permit))
    Timers.set('permit ' .. job.id, UNCLAIMED_FOR)
  end

  local function leave(job)
    call('ZREM', line(job.line, lane_of(job)), job.id)
    if job.scouts then
      if call('HGET', SCOUTS, job.scouts) == job.id then call('HDEL', SCOUTS, job.scouts) end
      Chores.serve(job.scouts)
    end
    job.line, job.scouts = nil, nil
  end

  -- Calls of one millisecond keep the order in which they came.
  local function stand(job, name)
    if job.line then leave(job) end
    local key, from = line(name, lane_of(job)), (job.since or job.created) * 1000
    local last = call('ZREVRANGEBYSCORE', key, digits(from + 999), digits(from), 'WITHSCORES', 'LIMIT', 0, 1)[2]
    call('ZADD', key, digits(last and min(last + 1, from + 999) or from), job.id)
    job.line = name
    Records.save(job)
    Chores.serve(name)
  end

  -- Two gates that open in turn would pass a whole line to and fro for each permit. So calls that have been
  -- sent back once go on to a later gate one at a time: the others wait here until that scout has left it.
  local function move(job, gate, onward)
    local from = job.line
    local scout = onward and job.sent_back and Records.get(call('HGET', SCOUTS, from) or '')
    if scout and scout.line == gate.name and not before(job, scout) then return false end
    stand(job, gate.name)
    if not onward then
      job.sent_back = true
    elseif job.sent_back then
      job.scouts = from
      call('HSET', SCOUTS, from, job.id)
    end
    return true
  end

  local function wake(job)
    leave(job)
    job.need, job.sent_back = nil, nil
    Jobs.enqueue(job, true)
  end

  -- Wakes as many as the gate admits, each with its permit. Returns false if this script ran out of time.
  function Limits.serve(name)
    while Chores.spend(0) do
      local job = first(name)
      if not job then return true end
      Chores.spend(3)
      local all, here, wait = gates(job, job.need), 0, nil
      if exhausted(all, job.need) then
        wake(job) -- to be told so
      else
        for place, gate in ipairs(all) do
          if gate.name == name then here, wait = place, closed_for(gate, job, job.need) end
        end
        if wait and wait < math.huge then Timers.set('limit ' .. name, wait) end
        if wait then return true end
        local gate, place = obstacle(all, job, job.need)
        if not gate then
          await_worker(job, grant(all, job, job.need))
          wake(job)
        elseif not move(job, gate, place > here) then
          return true
        end
      end
    end
    return false
  end

  -- For a running job. Returns nothing when it may call, and otherwise the gate in its way.
  function Limits.acquire(job, need)
    if job.permit then
      -- A 429 may have come since the permit was given. The commit that parks the job gives it back.
      local key = need.limits[#need.limits].key
      return Rates.paused(key) and {gate = 'limit ' .. key} or nil
    end
    local all = gates(job, need)
    local gate = exhausted(all, need)
    if gate then
      local owner = gate.owner
      return {gate = gate.name, name = owner.name, budget = owner.budget, spent = Budgets.spent(owner),
        expected = {tokens = Budgets.expected(owner, need, 'tokens'), cost = Budgets.expected(owner, need, 'cost')}}
    end
    gate = obstacle(all, job, need)
    if gate then return {gate = gate.name} end
    call('HSET', PERMITS, job.token, encode(grant(all, job, need)))
  end

  -- A request's first calls are as old as the request, so that it does not wait out its promotion at each,
  -- and runs finish one after another. Only so many are, or an endless doer would starve the rest.
  function Limits.join(job, need)
    if not job.since then
      local request = Records.request(job)
      request.lined = (request.lined or 0) + 1
      job.since = request.lined <= TURN and request.created or job.created
      Records.save(request)
    end
    local all = gates(job, need)
    job.need = need
    stand(job, (obstacle(all, job, need) or all[#all]).name)
  end

  local function remove_permit(holder)
    local text = call('HGET', PERMITS, holder)
    if not text then return nil end
    call('HDEL', PERMITS, holder)
    local permit = decode(text)
    if permit.limits[1].lane then Timers.clear('permit ' .. holder) end
    for _, share in ipairs(permit.limits) do
      Rates.claim(share)
      Chores.serve('limit ' .. share.key)
    end
    return permit
  end

  function Limits.take_up(job, token)
    local permit = remove_permit(job.id)
    if permit then call('HSET', PERMITS, token, encode(permit)) else job.permit = nil end
  end

  -- For a claim that its worker gives back unrun. Its call has waited its turn, and keeps the permit.
  function Limits.put_back(job, token)
    local text = job.permit and call('HGET', PERMITS, token)
    if not text then return false end
    call('HDEL', PERMITS, token)
    await_worker(job, decode(text))
    return true
  end

  -- Ends a permit: what was reserved gives way to what was used.
  function Limits.settle(holder, usage)
    local permit = remove_permit(holder)
    if not permit then return end
    local used = usage and {tokens = usage.input_tokens + usage.output_tokens, cost = usage.cost}
    for _, share in ipairs(permit.limits) do Rates.settle(share, permit.need, used) end
    for _, share in ipairs(permit.budgets) do
      Budgets.settle(share, permit.need, used)
      Chores.serve('budget ' .. share.id)
    end
  end

  function Limits.withdraw(job)
    if job.line then
      Chores.serve(job.line)
      leave(job)
    end
    if job.permit then Limits.settle(job.id) end
    job.need, job.permit, job.sent_back = nil, nil, nil
  end

  function Limits.waiting(key)
    local count = 0
    for lane = 1, 4 do count = count + call('ZCARD', line('limit ' .. key, lane)) end
    return count
  end

  Limits.pause, Limits.flush = Rates.pause, Rates.flush
end
