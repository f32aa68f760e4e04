-- Ends a delivery: stores what it made, sets off what follows, and ends its lease.
-- A commit is as encode_commit in encoding.py makes it.
local Arguments = require('arguments')
local Chores = require('chores')
local Clock = require('clock')
local Dispatch = require('dispatch')
local Endings = require('endings')
local Events = require('events')
local Faults = require('faults')
local Holders = require('holders')
local Joins = require('joins')
local Leases = require('leases')
local Records = require('records')
local Transitions = require('transitions')

local Commits = {}

local function mark_rewind(job, rewind)
  job.journal.rewind_to = rewind and rewind.length
  job.journal.discard_completed = rewind and rewind.discard_completed or nil
end

-- A task that was spared when its run began to fail, or its tool, may finish but not wait again.
local function is_spared(job)
  local above = Records.parent(job)
  if above and above.call.kind == 'task' then above = Records.parent(above) end
  return above and Joins.is_halted(above)
end

-- How a job goes on waiting, for each outcome that does not finish it.
local waits = {}

-- What only a doer's launch may have: loose children, undos, and children that it no longer wants.
local function note_doers_launch(job, outcome)
  job.wait.by_doer, job.wait.race = true, outcome.race
  if outcome.race then
    job.life = job.life or {}
    job.life.winds_down = true
  end
  if outcome.last_with_undo then require('doers/undos').note_launch(job, outcome.last_with_undo) end
  if outcome.unwanted then Chores.add('stop', job, outcome.unwanted) end
end

function waits.children(job, outcome)
  job.journal.first_failure, job.journal.children_to_prefetch = nil, outcome.children_to_prefetch
  job.wait = { on = 'children', first_child = outcome.first_child, reason = outcome.reason }
  job.wait.halts_on_failure, job.wait.ends_with = outcome.halts_on_failure or nil, outcome.ends_with
  if outcome.by_doer then note_doers_launch(job, outcome) end
  Chores.add('release', job, outcome.released) -- The others follow these, and are released by their joins.
end

function waits.timer(job, outcome)
  local wait = { on = 'timer', reason = outcome.reason, starts_attempt = outcome.rewind and true }
  wait.is_poll = outcome.is_poll or nil
  Dispatch.wait_at_most(job, wait, outcome.delay)
  if outcome.is_poll then require('doers/repeats').end_round(job) end
end

function waits.restart(job)
  require('doers/lives').restart(job)
end

function waits.permit(job, outcome)
  require('limits/gates').join_line(job, outcome)
end

function waits.start(job, outcome)
  require('beginnings').start_leaf(job, outcome.unique)
end

function waits.queue(job, outcome)
  job.call.queue = outcome.queue or job.call.queue
  Dispatch.enqueue(job, {})
end

-- Makes a job wait as an outcome says.
function Commits.park(job, outcome, attempt_state)
  if job.hold then require('limits/holds').note_parking(job, outcome) end
  if outcome.rewind then
    mark_rewind(job, outcome.rewind)
    require('launches').rewind(job)
    if outcome.rewind.discard_completed then job.journal.restarted_at = Clock.now + outcome.delay end
  end
  job.journal.attempt_state = attempt_state
  Transitions.move(job, 'WAITING')
  if outcome.reason then
    local detail = { reason = outcome.reason, repeats = outcome.is_poll and job.repeats and job.repeats.count or nil }
    Events.add(job, outcome.rewind and 'retrying' or 'waiting', detail)
    Events.tell_celery(job, 'retried', { exception = 'Waiting for ' .. outcome.reason })
  end
  if is_spared(job) then
    -- Its new children are cancelled with it.
    if outcome.kind == 'children' then job.wait = { on = 'children', first_child = outcome.first_child } end
    return Endings.skip(job, 'another task failed')
  end
  waits[outcome.kind](job, outcome)
  if job.place and job.place.is_unwanted then require('doers/stopping').stop(job) end
end

-- A restart leaves all the job's children behind, and another attempt those after its cut. They must stop first.
local function go_on(job, outcome, attempt_state)
  if outcome.kind == 'restart' then Records.write(job.id, 'next', Arguments.text(outcome.input)) end
  local leaves_children = outcome.rewind or outcome.kind == 'restart'
  if not (leaves_children and job.life and job.life.winds_down) then
    return Commits.park(job, outcome, attempt_state)
  end
  mark_rewind(job, outcome.rewind)
  job.journal.attempt_state = attempt_state
  require('doers/wind_down').begin(job, { outcome = outcome }, outcome.rewind and outcome.rewind.length)
end

local function record(job, commit)
  local request, outcome = Records.request_of(job).request, commit.outcome
  request.busy = (request.busy or 0) + commit.busy
  job.receipts = job.receipts or {}
  job.receipts.commit = commit.token
  job.journal.woke_from, job.journal.children_to_prefetch = nil, nil
  if commit.budget then
    job.spending = job.spending or {}
    job.spending.budget = commit.budget
  end
  if commit.children or commit.joins then require('launches').stage(job, commit, commit.token) end
  job.journal.length = commit.journal_length or job.journal.length
  if commit.patches then
    job.life = job.life or {}
    job.life.patches = commit.patches
  end
  local refused = outcome.rewind and outcome.rewind.refused_receive
  if refused then require('doers/signals').refuse(Records.child(job, refused)) end
  if outcome.kind ~= 'finish' then return go_on(job, outcome, commit.attempt_state) end
  if outcome.output then Records.write(job.id, 'out', Arguments.text(outcome.output)) end
  mark_rewind(job, outcome.rewind)
  Endings.conclude(job, outcome.state, outcome.error)
end

local function apply(commit)
  local job = Records.get(commit.job_id)
  local holds = Holders.holds(job, commit.token)
  if not holds and not Leases.packed_message(commit.token) then
    -- Either the lease has lapsed, or the reply to this very commit was lost.
    return job ~= nil and job.receipts ~= nil and job.receipts.commit == commit.token
  end
  local pause = commit.outcome.pause
  if pause then require('limits/rates').pause(pause.key, pause.delay) end
  -- A call that was under way when its job was cancelled is paid for all the same.
  local usage = (commit.usage or commit.charged) and require('limits/usage').count(job, commit)
  if not holds then
    Holders.let_go_of_stopped(commit.token, usage)
    return false
  end
  if job.lease.retry then commit.outcome = require('unique/retries').outcome(job, job.lease.retry) end
  if commit.repeatable_for_inputs and job.lease.should_save_launch then require('known_launches').save(job, commit) end
  Holders.let_go(job, usage)
  record(job, commit)
  return true
end

-- Returns whether the last one was recorded. One that has a fault changes nothing, and its lease will lapse.
function Commits.apply_all(commits)
  local recorded = false
  for _, commit in ipairs(commits or {}) do
    recorded = Faults.guard('the commit of ' .. commit.job_id, apply, nil, commit) or false
  end
  return recorded
end

return Commits
