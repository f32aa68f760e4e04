-- Passes a unique key from one job to the next. A fault in a key holds up only the job that waits for it.
local Clock = require('clock')
local Faults = require('faults')
local KeyLeases = require('unique/key_leases')
local KeyStates = require('unique/key_states')
local Queues = require('queues')

local Succession = {}

local function pass_on(name)
  if KeyLeases.any(name) then return end
  KeyStates.set(name, 'stopping', nil)
  local waiter = KeyStates.waiter(name)
  if waiter then return require('starts').start_if_ready(waiter) end
  KeyStates.set(name, 'waiter', nil) -- It may name a job whose record is lost.
end

-- Its record must last for as long as it answers. A `keep` of 0 on a request or a queue means for ever.
local function keep_answering(name, job)
  local request, keep = job.request, job.call.unique.keep
  local usual = request.keep or Queues.get(request.home).keep
  if usual > 0 then request.keep = math.max(usual, keep) end
  KeyStates.set(name, 'kept', job.id)
  KeyStates.set(name, 'kept_until', Clock.now + keep)
end

local function leave(job)
  local name = KeyStates.name_of(job.call)
  if KeyStates.get(name, 'waiter') == job.id then KeyStates.set(name, 'waiter', nil) end
  if KeyStates.get(name, 'holder') ~= job.id then return end
  KeyStates.set(name, 'stopping', KeyStates.shown_id(job))
  KeyStates.set(name, 'holder', nil)
  if job.state == 'COMPLETED' and job.call.unique.keep and not KeyStates.waiter(name) then keep_answering(name, job) end
  pass_on(name)
end

-- A job has finished.
function Succession.leave(job)
  Faults.guard('the unique key of ' .. job.id, leave, nil, job)
end

local function end_lease(token)
  for _, name in ipairs(KeyLeases.forget(token)) do
    if KeyStates.get(name, 'stopping') then pass_on(name) end
  end
end

-- A lease has ended that was counted under a key.
function Succession.end_lease(token)
  Faults.guard('the unique key of the lease ' .. token, end_lease, nil, token)
end

return Succession
