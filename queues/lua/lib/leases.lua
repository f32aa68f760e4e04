-- Keys: leases, held, suspects:<queue>, stopped, delayed, dead, dead-letters.
local LEASES, HELD = NS .. 'leases', NS .. 'held'
local SUSPECT, DEAD = 2, 5
local ended, is_ended = {}, {}

-- Returns the leased message and, if this token may still act for one, its job.
function Leases.get(token)
  local packed = not is_ended[token] and call('HGET', HELD, token)
  if not packed then return nil end
  local message = Messages.unpack(packed)
  local job = message.job and Records.get(message.job)
  return message, job and job.token == token and job or nil
end

function Leases.ack(tokens)
  for _, token in ipairs(tokens or NONE) do ended[#ended + 1], is_ended[token] = token, true end
end

-- Leases end last. A script that fails is not rolled back, but then they lapse and their work is done again.
function Leases.flush()
  call_all('HDEL', HELD, ended)
  call_all('ZREM', LEASES, ended)
end

function Leases.drop(token, message, job, usage)
  Leases.ack({token})
  if job then job.token = nil end
  if message.job and (not job or job.permit) then Limits.settle(token, usage) end
  if job then job.permit = nil end
end

function Leases.requeue(message)
  local job = message.job and Records.get(message.job)
  if message.job and not (job and job.state == 'QUEUED' and not job.stamp) then return end
  if message.deaths < SUSPECT then return Lanes.push(message) end
  -- Suspects wait apart, so that a worker that has one already can pass over the others.
  message.stamp = message.stamp or now * 1000
  if job then
    job.suspect = true
    Records.save(job)
  end
  call('RPUSH', NS .. 'suspects:' .. message.queue, Messages.pack(message))
  Lanes.wake(message.queue)
end

function Leases.bury(token, message, job, reason)
  call('ZADD', NS .. 'dead', now, token)
  call('HSET', NS .. 'dead-letters', token, encode({reason = reason, message = Messages.pack(message)}))
  Stats.add(message.queue, 'dead', 1)
  if not job then return end
  Messages.announce(job, 'failed', {exception = reason})
  Jobs.finish(job, 'FAILED', {type = 'DeadLetter', message = reason})
end

-- Gives a message back. Undelayed, it goes to the front: it has already waited its turn once.
function Leases.release(token, how)
  local message, job = Leases.get(token)
  if not message then return end
  local permit = job and job.permit and not (how.died or how.dead or how.delay) and Limits.put_back(job, token)
  Leases.drop(token, message, job)
  if permit then job.permit = true end
  if message.job and not job then return end
  if not how.deferred then message.returns = message.returns + 1 end
  if how.died then
    message.deaths = message.deaths + 1
    Stats.add(message.queue, 'lapses', 1)
    if job then call('ZADD', NS .. 'stopped', now, token) end
  end
  -- A plain task goes out once more, unrun, so that a worker can record its failure.
  local reason = how.dead
    or message.deaths >= DEAD + (job and 0 or 1) and 'it killed its worker ' .. DEAD .. ' times'
  if reason then return Leases.bury(token, message, job, reason) end
  if job then
    if job.began and not how.died then job.attempts = job.attempts - 1 end
    job.unrun = not how.died or nil
    job.begins, job.waiting, job.queued = job.began or how.died, how.why, now
    Records.move(job, 'QUEUED')
  end
  if not how.delay then return Leases.requeue(message) end
  call('HSET', NS .. 'delayed', token, Messages.pack(message))
  Timers.set('message ' .. token, how.delay)
end
