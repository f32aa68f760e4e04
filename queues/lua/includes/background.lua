-- Fires the timers that are due and goes on with stored chores, the most urgent level first.
local Allowance = require('allowance')
local ChoreWork = require('chore_work')
local Chores = require('chores')
local Clock = require('clock')
local Dispatch = require('dispatch')
local Endings = require('endings')
local Faults = require('faults')
local Records = require('records')
local StoredChores = require('stored_chores')
local Timers = require('timers')

local Background = {}

-- A timer costs about as much as three jobs' changes of state.
local TIMER_COST = 3

-- Ends a job's wait, if its time has come.
function Background.wake(job)
  local wait = job.wait
  if not (wait and wait.ends_at and wait.ends_at <= Clock.now) then return end
  local call = job.call
  if wait.on == 'start' then
    require('starts').start_if_ready(job)
  elseif call.task then
    Timers.clear(call.priority, 'wake ' .. job.id)
    Dispatch.enqueue(job, { starts_attempt = wait.starts_attempt })
  else
    Endings.time_out(job)
  end
end

-- What each kind of timer does with its subject.
local kinds = { line = Chores.serve_line }

function kinds.wake(job_id)
  local job = Records.get(job_id)
  if job then Background.wake(job) end
end

function kinds.deadline(job_id)
  local job = Records.get(job_id)
  if job then Endings.enforce_deadline(job) end
end

function kinds.message(name)
  local message = require('delayed').take(name)
  if not message then return end
  -- A stock worker holds a countdown from when it reaches the head, so nothing that was sent later gets ahead of it.
  message.is_due = not message.job_id
    and message.returns == 0
    and type(require('messages').headers(message).eta) == 'string'
  message.stamp = nil
  require('returns').requeue(message)
end

function kinds.header(id)
  local ChordHeaders = require('chord_headers')
  local release = ChordHeaders.release_of(id)
  if release then ChordHeaders.send_some(id, release, 0) end
  Allowance.spend(Allowance.left())
end

function kinds.permit(job_id)
  require('limits/permits').lapse(job_id)
end

function kinds.recount()
  require('limits/recount').run()
end

function kinds.hold(name)
  require('limits/holds').look(name)
end

-- A state that is read is written again, or deleted if it is idle.
function kinds.idle(key)
  require('limits/limit_states').get(key)
end

function kinds.call(job_id)
  require('limits/service').restart_call(job_id)
end

local function fire(name, priority)
  Faults.guard('the timer ' .. name, function()
    local kind, subject = name:match('^(%a+) (.*)$')
    if not kinds[kind] then error('it is of an unknown kind') end
    kinds[kind](subject)
  end, function(fault)
    if fault == Faults.POSTPONED then return Timers.set(priority, name, Faults.POSTPONEMENT) end
    local DeadLetters = require('dead_letters')
    DeadLetters.add({ reason = DeadLetters.set_aside_reason(fault), timer = { name = name, priority = priority } })
  end)
end

local function advance_level(level)
  -- Timers and chores share the allowance, so that a crowd of the one does not hold up the other.
  local kept_for_chores = StoredChores.next_request(level) and Allowance.left() / 2 or 0
  while Allowance.left() > kept_for_chores do
    local name = Timers.take_due(level)
    if not name then break end
    Allowance.spend(TIMER_COST)
    fire(name, 3 * level)
    ChoreWork.run()
  end
  while Allowance.left() > 0 do
    local request_id = StoredChores.next_request(level)
    if not request_id then break end
    Faults.guard('the chores of ' .. request_id, function()
      ChoreWork.catch_up(request_id)
    end, function()
      StoredChores.drop_turn(request_id)
    end)
  end
end

function Background.advance()
  ChoreWork.run()
  for level = 0, Timers.LOWEST_LEVEL do
    advance_level(level)
  end
  Timers.report_next_work()
end

return Background
