-- Keys: those of lanes and leases, revoked and asked:<consumer>. Takes the best messages of some queues, and leases them.
local FEW, SMALL = 16, 32768

local function small(id, field)
  return Records.size(id, field) <= SMALL and Records.read(id, field) or nil
end

local function attach(known, base, ranges)
  local left = FEW
  for place = 1, #ranges, 2 do
    for number = ranges[place], ranges[place + 1] do
      if left == 0 then return end
      left = left - 1
      local id = base .. '~' .. number
      local output = small(id, 'out')
      if output then known[#known + 1] = {job = Records.get(id), output = output} end
    end
  end
end

-- What the step will read comes with its message, unless there is much of it.
local function present(token, message, job, revocations)
  local claim = {token = token, queue = message.queue, deaths = message.deaths, returns = message.returns}
  claim.text = '{' .. message.rest
  if job then
    local parent = job.id:match('^(.*)~%d+$')
    claim.job, claim.input, claim.known = job, small(job.kind == 'task' and parent or job.id, 'in'), {}
    attach(claim.known, job.id, job.wants or NONE)
    attach(claim.known, parent, job.needs or NONE)
  elseif revocations then
    local ok, id = pcall(function() return decode(claim.text).headers.id .. '' end)
    claim.revoked = ok and call('ZSCORE', NS .. 'revoked', id) and true or nil
  end
  return claim
end

local function begin(job, token, message, worker)
  local request = Records.request(job)
  if job.back then request.turn, request.waited = 0, max(0, now - floor(message.stamp / 1000)) end
  job.began = job.begins
  if job.begins then job.attempts = (job.attempts or 0) + 1 end
  if not job.unrun then
    Records.tell(job, job.begins and 'started' or 'resumed', {attempt = job.attempts, queued = job.queued})
  end
  job.token, job.worker, job.started = token, worker, job.started or now
  job.stamp, job.begins, job.fresh, job.back, job.suspect, job.waiting, job.queued, job.unrun = nil
  Records.move(job, 'RUNNING')
  if job.permit then Limits.take_up(job, token) end
end

-- Returns false for the message of a job that no longer waits for it.
local function living(message, list)
  if not message.job then return true end
  local job = Records.get(message.job)
  if job and job.deadline and job.deadline <= now then Jobs.expire(job) end
  if job and job.state == 'QUEUED' then
    if list and tonumber(job.stamp) == message.stamp or not list and job.suspect then return true, job end
  end
  if list then call('ZREM', NS .. 'tombstones:' .. list, digits(message.stamp)) end
  return false
end

local function best(lanes)
  if #lanes < 2 then return lanes[1], 1 end
  local winner, at
  for place = #lanes, 1, -1 do
    local lane = lanes[place]
    local stamp = not lane.rank and Lanes.stamp_at(lane.list, -1, lane.last)
    lane.rank = lane.rank or stamp and Lanes.rank(lane.queue, lane.lane, stamp)
    if not lane.rank then return lane, place end
    if not winner or not Lanes.before(winner.rank, lane.rank) then winner, at = lane, place end
  end
  return winner, at
end

local function pop(lane)
  local text = call('RPOP', PREFIX .. lane.list)
  lane.rank = nil
  if not text then return nil end
  local message = Messages.parse(text)
  if message.stamp then
    lane.last, lane.sighting = message.stamp, nil
  else
    lane.sighting = lane.sighting or Lanes.sighting(lane.list, lane.last or 0)
    message.stamp = lane.sighting
  end
  message.queue, message.lane = lane.queue.name, lane.lane
  return message
end

local function measure(lane, message)
  local rank = Lanes.rank(lane.queue, lane.lane, message.stamp)
  Stats.add(message.queue, 'claims:' .. rank[3], 1)
  Stats.add(message.queue, 'waited:' .. rank[3], max(0, now - rank[2]))
  if rank[1] < rank[3] then Stats.add(message.queue, 'promotions', 1) end
  return rank[1]
end

-- ask: id, serial, worker, queues, free (slots), count (with prefetch), lease, suspect (may take one).
function Claims.take(ask)
  local claims, held, leases = {}, {}, {}
  local revocations = call('EXISTS', NS .. 'revoked') == 1

  -- Asked again after a lost reply, it gives the same answer, less what has lapsed since.
  local asked = NS .. 'asked:' .. ask.id
  local serial, base, count = (call('GET', asked) or '-1 - 0'):match('^(%S+) (%S+) (%d+)$')
  if tonumber(serial) > (ask.serial or 0) then return claims end
  for number = 1, tonumber(serial) == (ask.serial or 0) and tonumber(count) or 0 do
    local message, job = Leases.get(base .. number)
    if message and (job or not message.job) then
      claims[#claims + 1] = present(base .. number, message, job, revocations)
      call('ZADD', NS .. 'leases', now + ask.lease, base .. number)
    end
  end
  if #claims > 0 then return claims end
  serial = ask.serial or 0
  base = ask.id .. '.' .. serial .. '.' .. now % 1000000 .. '.'

  local function lease(message, list)
    local alive, job = living(message, list)
    if not alive then return false end
    local token = base .. (#claims + 1)
    if job then begin(job, token, message, ask.worker) end
    claims[#claims + 1] = present(token, message, job, revocations)
    held[#held + 1], held[#held + 2] = token, Messages.pack(message)
    leases[#leases + 1], leases[#leases + 2] = now + ask.lease, token
    return true
  end

  local lanes, all = {}, {}
  for _, name in ipairs(ask.queues) do
    local queue, keys = Lanes.queue(name), {NS .. 'suspects:' .. name, NS .. 'gathers:' .. name}
    for number, list in ipairs(queue.lists) do keys[number + 2] = PREFIX .. list end
    local any = call('EXISTS', unpack(keys)) > 0
    while any and ask.suspect and #claims == 0 and ask.free > 0 do
      local packed = call('LPOP', keys[1])
      if not packed then break end
      lease(Messages.unpack(packed))
    end
    while any and #claims < ask.count do
      local packed = call('LPOP', keys[2])
      if not packed then break end
      lease(Messages.unpack(packed))
      Claims.more = true
    end
    for number, list in ipairs(any and queue.lists or NONE) do
      if Lanes.see(list) then
        lanes[#lanes + 1] = {queue = queue, lane = number, list = list}
        all[#all + 1] = lanes[#lanes]
      end
    end
    Lanes.quiet(name)
  end

  local level, skipped = nil, 0
  while #claims < ask.count and #lanes > 0 and skipped < 200 do
    local lane, place = best(lanes)
    -- Prefetched work cannot be overtaken, so only the first message's level is prefetched.
    if #claims >= ask.free and level and lane.rank and lane.rank[1] > level then break end
    if #claims >= ask.free and level and #all > 1 and #lanes == 1 then break end
    local message = pop(lane)
    if not message then
      table.remove(lanes, place)
    elseif lease(message, lane.list) then
      local its = measure(lane, message)
      level = level or its
    else
      skipped = skipped + 1
    end
  end

  for _, lane in ipairs(all) do
    if lane.last then call('ZREMRANGEBYSCORE', NS .. 'seen:' .. lane.list, '-inf', lane.last) end
  end
  for _, lane in ipairs(lanes) do
    if call('LLEN', PREFIX .. lane.list) > 0 then
      Lanes.wake(lane.queue.name)
      Claims.more = true
    end
  end
  if #claims > 0 then call('SET', asked, serial .. ' ' .. base .. ' ' .. #claims, 'PX', min(10 * ask.lease, 600000)) end
  call_all('HSET', NS .. 'held', held)
  call_all('ZADD', NS .. 'leases', leases)
  return claims
end
