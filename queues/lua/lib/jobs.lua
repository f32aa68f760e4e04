-- Keys: reviews. A job's changes of state.
local TURN = 30

local function timer(job, kind, after) Timers.set(kind .. ' ' .. job.id, after) end

-- Steps of a started request go to the front while its turn lasts. So does a call that holds a permit.
function Jobs.enqueue(job, urgent)
  local message = Messages.new(job.task, job.id, job.queue, job.priority, (job.joins or NONE)[1])
  local request = Records.request(job)
  job.back, job.waiting, job.queued = nil, nil, now
  if urgent or (request.turn or TURN) < TURN and not job.fresh then
    request.turn = (request.turn or 0) + 1
    message.stamp = (now - (request.waited or 0)) * 1000
  else
    job.back = true
  end
  message.job = job.id
  Records.move(job, 'QUEUED')
  Lanes.push(message)
  if Lanes.queue(job.queue).events and not job.started then
    Messages.announce(job, 'sent', {name = job.task, args = '()', kwargs = '{}', queue = job.queue,
      root_id = Records.split(job.id), parent_id = job.id:match('^(.*)~%d+$')})
  end
end

function Jobs.sleep(job, delay)
  job.wakes = now + delay
  timer(job, 'wake', delay)
end

-- A job with no task is a timer or a review: it needs no worker.
function Jobs.start(job, urgent)
  if job.lifetime then
    job.deadline = now + job.lifetime
    timer(job, 'deadline', job.lifetime)
  end
  job.begins, job.fresh = true, job.home and true
  if job.task then return Jobs.enqueue(job, urgent) end
  job.started = now
  if job.delay then Jobs.sleep(job, job.delay) end
  if job.kind == 'review' then call('ZADD', NS .. 'reviews', now, job.id) end
  Records.tell(job, 'waiting')
  Records.save(job)
end

local function trim(list)
  local tombstones = NS .. 'tombstones:' .. list
  while Chores.spend() do
    local stamp = Lanes.stamp_at(list, -1)
    if not stamp or call('ZREM', tombstones, digits(stamp)) == 0 then return end
    call('RPOP', PREFIX .. list)
  end
end

-- Takes a job out of whatever it waits in. A running one keeps its lease, but can no longer commit.
function Jobs.withdraw(job)
  if job.stamp then
    local queue = Lanes.queue(job.queue)
    local list = queue.lists[Lanes.of(queue, job.priority)]
    call('ZADD', NS .. 'tombstones:' .. list, job.stamp, job.stamp)
    trim(list)
  end
  if job.token then call('ZADD', NS .. 'stopped', now, job.token) end
  if job.wakes then Timers.clear('wake ' .. job.id) end
  if job.deadline then Timers.clear('deadline ' .. job.id) end
  if job.kind == 'review' then call('ZREM', NS .. 'reviews', job.id) end
  if job.line or job.permit or job.need then Limits.withdraw(job) end
  job.stamp, job.token, job.wakes, job.waiting, job.suspect, job.unrun = nil
end

local function finish_request(job)
  local queue = Lanes.queue(job.home)
  Stats.add(job.home, 'outcome:' .. job.state, 1)
  if job.state == 'COMPLETED' and job.busy then Stats.service(job.home, job.busy) end
  if job.id:find('~', 1, true) then return end
  local keep = job.keep or queue.keep
  if keep > 0 then Records.expire(NS .. 'run:' .. job.id, keep) end
  if job.notify then Lanes.push(Messages.new(job.notify, job.id, job.notify, 0)) end
  local caller = job.called and Records.read(job.id, 'caller')
  if caller then
    Records.write(job.id, 'caller', false)
    caller = Messages.unpack(caller)
    caller.returns = caller.returns + 1
    Lanes.push(caller)
  end
end

function Jobs.finish(job, state, error)
  Jobs.withdraw(job)
  job.finished, job.error, job.memo = now, error, nil
  Records.move(job, state)
  Records.tell(job, state:lower(), error and {error = error.type .. ': ' .. error.message})
  -- A retry takes up again the step that it was waiting for, or had just woken from.
  if job.open or job.woke then job.rewind = job.rewind or (job.open or job.woke) - 1 end
  if job.open then Chores.add('cancel', job, {job.open, job.count}) end
  local parent = state ~= 'COMPLETED' and Records.parent(job)
  if parent and not parent.failed then
    parent.failed = job.id
    Records.save(parent)
    if parent.halts and parent.open then Chores.add('halt', parent, {parent.open, parent.count}) end
  end
  if job.joins then Chores.add('count', job, job.joins) end
  if job.home then finish_request(job) end
end

function Jobs.cancel(job, why, type)
  if FINISHED[job.state] then return end
  if job.attempts or job.state == 'QUEUED' then Messages.announce(job, 'revoked', {}) end
  Jobs.finish(job, 'CANCELLED', {type = type or 'Cancelled', message = why})
  -- Its work went to another fleet, and only a worker can call that back.
  if job.kind == 'remote' and job.attempts then
    local recall = {id = job.id .. '~0', kind = 'recall', state = 'WAITING', created = now, count = 0}
    for _, field in ipairs({'name', 'ref', 'ensemble', 'task', 'queue', 'priority', 'under', 'key'}) do
      recall[field] = job[field]
    end
    Jobs.start(recall)
  end
end

function Jobs.expire(job)
  Jobs.cancel(job, 'its deadline of ' .. job.lifetime / 1000 .. ' s passed', 'DeadlineExceeded')
end

-- Makes an unfinished job of a failed one. Its journal is cut back to where the failure began.
function Jobs.reopen(job)
  job.count = job.rewind or job.count
  job.epoch, job.reuse = (job.epoch or 0) + 1, not job.afresh and job.high or nil
  for _, field in ipairs({'rewind', 'afresh', 'open', 'woke', 'failed', 'finished', 'error', 'skip', 'wants', 'memo'}) do
    job[field] = nil
  end
end

function Jobs.create(job, input)
  job.format, job.created, job.count, job.state = FORMAT, now, 0, 'WAITING'
  Records.save(job)
  Records.write(job.id, 'in', input)
end

-- Writes a child, unseen until its parent commits. After a rewind, the same call keeps what it achieved.
function Jobs.stage(parent, child, launch)
  child.id = parent.id .. '~' .. child.number
  local old = child.number <= (parent.high or 0) and Records.get(child.id)
  if old and old.staged == launch.token then return end -- The reply to this call was lost.
  if old and not FINISHED[old.state] then
    Jobs.withdraw(old)
    Records.move(old, 'WAITING')
  end
  local same = old and not child.state and old.key == child.key and child.number <= (parent.reuse or 0)
  if same and old.state == 'COMPLETED' then
    old.staged, old.after = launch.token, child.after
    old.joins, old.blocks, old.epoch = child.joins, child.blocks, (old.epoch or 0) + 1
    return Records.save(old)
  end
  child.count, child.created = 0, now
  if same then
    Jobs.reopen(old)
    for _, field in ipairs({'count', 'reuse', 'created', 'started', 'clock', 'usage', 'excess'}) do
      child[field] = old[field]
    end
  end
  if old then
    child.epoch, child.shown, child.attempts = (old.epoch or 0) + 1, old.shown, old.key == child.key and old.attempts or nil
    child.staged, child.high = launch.token, old.high
    Records.write(child.id, 'out', false)
  end
  if child.input then Records.write(child.id, 'in', child.input) end
  if child.output then Records.write(child.id, 'out', child.output) end
  if child.state then child.started, child.finished = now, now end
  child.number, child.input, child.output, child.state = nil, nil, nil, child.state or 'WAITING'
  if child.task then
    child.queue, child.priority = child.queue or parent.queue, child.priority or parent.priority
    child.scope = child.scope or launch.scope
  end
  child.ensemble, child.salt = child.ensemble or parent.ensemble, parent.salt or parent.key
  local _, under = Records.split(Records.request(parent).id)
  child.under = under ~= '' and under or nil
  Records.save(child)
end

function Jobs.stage_all(parent, launch)
  local high = parent.high or 0
  for _, child in ipairs(launch.jobs or NONE) do
    high = max(high, child.number)
    Jobs.stage(parent, child, launch)
  end
  parent.high = high > 0 and high or nil
  for _, join in ipairs(launch.joins or NONE) do Joins.open(parent, join) end
  Records.save(parent)
end
