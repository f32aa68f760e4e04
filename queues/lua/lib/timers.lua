-- Keys: timers, delayed. A timer's name is its kind and its subject.
local KEY = NS .. 'timers'
local fire = {}

function Timers.set(name, after)
  call('ZADD', KEY, now + after, name)
  soon(after)
end

function Timers.clear(name) call('ZREM', KEY, name) end

function fire.wake(id)
  local job = Records.get(id)
  if not (job and job.wakes) then return end
  job.wakes = nil
  if job.task then return Jobs.enqueue(job) end
  Jobs.finish(job, job.expiry and 'FAILED' or 'COMPLETED', job.expiry)
end

function fire.deadline(id)
  local job = Records.get(id)
  if job and job.deadline then Jobs.expire(job) end
end

function fire.message(token)
  local packed = call('HGET', NS .. 'delayed', token)
  if not packed then return end
  local message = Messages.unpack(packed)
  call('HDEL', NS .. 'delayed', token)
  message.stamp = nil
  Leases.requeue(message)
end

function fire.limit(line) Chores.serve(line) end

function fire.permit(id) Limits.settle(id) end

-- Does what has become due, and some of what earlier scripts left.
function Timers.advance()
  while true do
    local first = call('ZRANGEBYSCORE', KEY, '-inf', '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if not first[1] then break end
    local wait = first[2] - now
    if wait > 0 or not Chores.spend(3) then
      soon(max(wait, 0))
      break
    end
    Timers.clear(first[1])
    local kind, subject = first[1]:match('^(%a+) (.*)$')
    fire[kind](subject)
  end
  if Chores.resume() then soon(0) end
end
