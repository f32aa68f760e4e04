-- Ends steps: for each, stores what it made, sends what follows and drops its lease.
-- args: commits (each with the fields of Commit); acks and ask (see claims.lua) to claim more in the same call.
local function charge(job, usage)
  Stats.add(job.queue, 'input_tokens', usage.input_tokens)
  Stats.add(job.queue, 'output_tokens', usage.output_tokens)
  while job do
    job.usage = job.usage or {}
    for field, amount in pairs(usage) do job.usage[field] = (job.usage[field] or 0) + amount end
    Records.save(job)
    job = Records.parent(job)
  end
end

-- A task that was spared when its run began to fail, or its tool, may finish but not wait again.
local function halted(job)
  local above = Records.parent(job)
  if above and above.kind == 'task' then above = Records.parent(above) end
  return above and above.halts and above.failed
end

local function park(job, step)
  if step.rewind then
    job.rewind, job.afresh = step.rewind, step.afresh
    Jobs.reopen(job)
    job.begins = true
    if step.afresh and step.delay then job.clock = now + step.delay end
  end
  job.memo, job.wants, job.waiting, job.halts = step.memo, step.wants, step.waiting, step.halts
  job.queue = step.queue or job.queue
  Records.move(job, 'WAITING')
  if step.waiting then
    Records.tell(job, step.rewind and 'retrying' or 'waiting', {reason = step.waiting})
    Messages.announce(job, 'retried', {exception = 'Waiting for ' .. step.waiting})
  end
  if step.launched then job.open, job.failed = step.launched[1], nil end
  if halted(job) then
    Jobs.cancel(job, 'another task failed', 'Skipped')
  elseif step.launched then
    Chores.add('release', job, step.launched)
  elseif step.need then
    Limits.join(job, step.need)
  elseif step.delay then
    Jobs.sleep(job, step.delay)
  else
    Jobs.enqueue(job)
  end
end

local function commit(step)
  local job = Records.get(step.id)
  local holds = job and job.token == step.token
  -- With no lease, either the reply to this very commit was lost, or the lease has lapsed.
  if not holds and not Leases.get(step.token) then return job and job.committed == step.token or false end
  if step.pause then Limits.pause(step.pause.key, step.pause.delay) end
  -- A call that was under way when its job was cancelled is paid for all the same.
  if job and step.usage then charge(job, step.usage) end
  Leases.drop(step.token, {job = step.id}, holds and job, step.usage)
  if not holds then return false end

  local request = Records.request(job)
  request.busy = (request.busy or 0) + step.busy
  job.committed, job.budget, job.began, job.woke = step.token, step.budget or job.budget, nil, nil
  if step.jobs or step.joins then Jobs.stage_all(job, step) end
  job.count = step.count or job.count
  if not step.state then
    park(job, step)
  else
    if step.output then Records.write(job.id, 'out', step.output) end
    job.rewind, job.afresh, job.wants = step.rewind, step.afresh, nil
    Jobs.finish(job, step.state, step.error)
  end
  return true
end

-- `committed` is the answer for the last.
local reply = {}
for _, step in ipairs(args.commits) do reply.committed = commit(step) end
if args.ask then
  Leases.ack(args.acks)
  Timers.advance()
  Lanes.flush()
  reply.claims, reply.more = Claims.take(args.ask), Claims.more
end
return reply
