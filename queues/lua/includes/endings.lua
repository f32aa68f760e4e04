-- Finishes a job, well or badly, and sets off all that follows from that.
local Chores = require('chores')
local Clock = require('clock')
local Dispatch = require('dispatch')
local Events = require('events')
local Hashes = require('hashes')
local Ids = require('ids')
local Keys = require('keys')
local Messages = require('messages')
local Outbox = require('outbox')
local Queues = require('queues')
local Records = require('records')
local States = require('states')
local Stats = require('stats')
local Transitions = require('transitions')

local Endings = {}

-- The stock message that made a request comes back, so that Celery sends whatever follows it.
local function send_back_caller(job)
  local packed = Records.read(job.id, 'caller')
  if not packed then return end
  Records.write(job.id, 'caller', nil)
  local caller = Messages.unpack(packed)
  caller.returns = caller.returns + 1
  require('format_1/callers').send_back(caller)
end

local function finish_request(job)
  local request = job.request
  Stats.add(request.home, 'outcome:' .. job.state, 1)
  if job.state == 'COMPLETED' and request.busy then Stats.add_service_time(request.home, request.busy) end
  if Ids.parent(job.id) then return end
  local keep = request.keep or Queues.get(request.home).keep
  if keep > 0 then Hashes.expire(Keys.of('request', job.id), keep) end
  if request.notify then Outbox.send(Messages.for_task(request.notify, job.id, request.notify, 0)) end
  if request.has_caller then send_back_caller(job) end
end

local function note_failure_in_parent(job)
  local parent = Records.parent(job)
  if not parent or parent.journal.first_failure then return end
  parent.journal.first_failure = job.id
  Records.save(parent)
  local wait = parent.wait
  if wait and wait.halts_on_failure then Chores.add('halt', parent, { wait.first_child, parent.journal.length }) end
end

local function must_wind_down(job)
  return job.life and job.life.winds_down
end

-- What the end of a child means to a doer, besides its joins.
local function tell_doer(job, place)
  if place.loose_after then require('doers/loose_children').note_ending(job) end
  if job.call.kind == 'undo' and job.state ~= 'COMPLETED' then require('doers/failed_undos').note(job) end
  if place.holds_up_parent then Chores.add('wind_down', Records.parent(job), { 1, 1 }) end
end

-- Every unfinished job becomes finished here. All that is open beneath it is cancelled, and no undo runs.
function Endings.finish(job, state, stored_error)
  local journal, lease = job.journal, job.lease
  local first_open_child = job.wait and job.wait.first_child
  if job.message or job.lease or job.wait or job.deadline then require('withdrawal').withdraw(job) end
  if job.hold then require('limits/holds').release(job, lease and lease.token) end
  job.history.finished, job.error, journal.attempt_state = Clock.now, stored_error, nil
  Transitions.move(job, state)
  Events.add(job, state:lower(), stored_error and { error = stored_error.type .. ': ' .. stored_error.message })

  -- A retry takes up again the step that it was waiting for, or had just woken from.
  local first_child = first_open_child or journal.woke_from
  if first_child then journal.rewind_to = journal.rewind_to or first_child - 1 end
  if must_wind_down(job) then first_open_child = (job.life.start or 0) + 1 end
  if first_open_child then Chores.add('cancel', job, { first_open_child, journal.length }) end
  if state ~= 'COMPLETED' then note_failure_in_parent(job) end
  if job.place and job.place.joins then Chores.add('count', job, job.place.joins) end
  if job.place then tell_doer(job, job.place) end
  if job.call.unique then require('unique/succession').leave(job) end
  if job.call.kind == 'plain' then return require('adopted_tasks').finish(job, lease) end
  if job.request then finish_request(job) end
end

-- Finishes a job, after its loose children have stopped and any undos have run.
function Endings.conclude(job, state, stored_error)
  if not must_wind_down(job) then return Endings.finish(job, state, stored_error) end
  require('doers/wind_down').begin(job, { state = state, error = stored_error })
end

-- The time of a timer, a receive or a review has come. A receive whose signal came before does not time out, though
-- nobody awaits it just now.
function Endings.time_out(job)
  local call = job.call
  if call.kind == 'signal' and require('doers/signals').due_to(job) then return end
  if job.place.loose_after then job.history.arrival = { job.wait.ends_at, 0, 0 } end
  Endings.finish(job, call.timeout_error and 'FAILED' or 'COMPLETED', call.timeout_error)
end

-- The job's work went to another fleet, and only a worker can call it back. The recall is its child number 0.
local function start_recall(job)
  local call = { kind = 'recall' }
  for _, field in ipairs({ 'name', 'ref', 'ensemble', 'task', 'queue', 'priority', 'tenant', 'fingerprint' }) do
    call[field] = job.call[field]
  end
  local recall = Dispatch.new_job(Ids.child(job.id, 0), call)
  recall.place = { request_path = job.place.request_path }
  local earlier = Records.get(recall.id)
  if earlier then
    require('withdrawal').withdraw(earlier)
    Transitions.move(earlier, 'WAITING')
    recall.history.messages_sent = earlier.history.messages_sent
  end
  Dispatch.start(recall)
end

-- Only `force` cancels an undo, or lets a job finish without winding down.
function Endings.cancel(job, why, error_type, force)
  if States.FINISHED[job.state] or job.call.kind == 'undo' and not force then return end
  local stored_error = { type = error_type or 'Cancelled', message = why }
  -- Beneath a job that is skipped, what is running may finish.
  local spares_children = error_type == 'Skipped' and job.wait and job.wait.first_child
  if not force and (must_wind_down(job) or spares_children) then
    return require('doers/wind_down').cancel(job, stored_error)
  end
  local has_run = job.history.attempts
  if has_run or job.state == 'QUEUED' then Events.tell_celery(job, 'revoked', {}) end
  Endings.finish(job, 'CANCELLED', stored_error)
  if job.call.kind == 'remote' and has_run then start_recall(job) end
end

function Endings.cancel_with_parent(job)
  Endings.cancel(job, 'the job above it ended', nil, true)
end

function Endings.skip(job, why)
  Endings.cancel(job, why, 'Skipped')
end

function Endings.enforce_deadline(job)
  if job.deadline and job.deadline <= Clock.now then
    Endings.cancel(job, 'its deadline of ' .. job.call.lifetime / 1000 .. ' s passed', 'DeadlineExceeded')
  end
end

return Endings
