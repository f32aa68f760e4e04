-- Ends one step of a job: stores what it made, sends what follows and drops its lease.
-- args: the fields of Commit, and ask (see claims.lua) to claim the next work in the same call.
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

local function park(job)
  if args.rewind then
    job.rewind, job.afresh = args.rewind, args.afresh
    Jobs.reopen(job)
    job.begins = true
  end
  job.memo, job.wants, job.waiting, job.halts = args.memo, args.wants, args.waiting, args.halts
  job.queue = args.queue or job.queue
  Records.move(job, 'WAITING')
  if args.waiting then
    Records.tell(job, args.rewind and 'retrying' or 'waiting', {reason = args.waiting})
    Messages.announce(job, 'retried', {exception = 'Waiting for ' .. args.waiting})
  end
  local parent = Records.parent(job)
  if parent and parent.halts and parent.failed then
    Jobs.cancel(job, 'another task failed', 'Skipped')
  elseif args.launched then
    job.open, job.failed = args.launched[1], nil
    Chores.add('release', job, args.launched)
  elseif args.need then
    Limits.join(job, args.need)
  elseif args.delay then
    Jobs.sleep(job, args.delay)
  else
    Jobs.enqueue(job)
  end
end

local function commit()
  local message, job = Leases.get(args.token)
  if not message then
    -- Either the reply to this very commit was lost, or the lease has lapsed.
    job = Records.get(args.id)
    return job and job.committed == args.token
  end
  if args.pause then Limits.pause(args.pause.key, args.pause.delay) end
  -- A call that was under way when its job was cancelled is paid for all the same.
  local payer = args.usage and Records.get(args.id)
  if payer then charge(payer, args.usage) end
  Leases.drop(args.token, message, job, args.usage)
  if not job then return false end

  local request = Records.request(job)
  request.busy = (request.busy or 0) + args.busy
  job.committed, job.budget, job.began = args.token, args.budget or job.budget, nil
  Jobs.stage_all(job, args)
  job.count = args.count or job.count
  if not args.state then
    park(job)
  else
    if args.output then Records.write(job.id, 'out', args.output) end
    job.rewind, job.afresh, job.wants = args.rewind, args.afresh, nil
    Jobs.finish(job, args.state, args.error)
  end
  return true
end

local reply = {committed = commit() or false}
if args.ask then
  Leases.ack(args.acks)
  Timers.advance()
  Lanes.flush()
  reply.claims = Claims.take(args.ask)
end
return reply
