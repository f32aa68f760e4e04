-- Writes a job's children, and cuts its journal back for another attempt.
local Arguments = require('arguments')
local Clock = require('clock')
local Dispatch = require('dispatch')
local Ids = require('ids')
local Joins = require('joins')
local Records = require('records')
local States = require('states')
local Transitions = require('transitions')

local Launches = {}

-- The dead letter of a job that is tried again, or whose place another takes, has nothing left to replay.
local function drop_dead_letter(job)
  if not job.history.dead_letter then return end
  require('dead_letters').remove(job.history.dead_letter)
  job.history.dead_letter = nil
end

-- Makes an unfinished job of one that failed. Its journal is cut back to where the failure began.
function Launches.rewind(job)
  local journal = job.journal
  job.journal = {
    length = journal.rewind_to or journal.length,
    longest = journal.longest,
    reusable = not journal.discard_completed and journal.longest or nil,
    epoch = (journal.epoch or 0) + 1,
    restarted_at = journal.restarted_at,
  }
  job.error, job.history.finished = nil, nil
  drop_dead_letter(job)
  if job.life then require('doers/lives').note_rewind(job, journal.discard_completed) end
end

function Launches.inherit(call, parent, scope)
  local above = parent.call
  if call.task then
    call.queue, call.scope = call.queue or above.queue, call.scope or scope
  end
  call.priority = call.priority or above.priority
  call.ensemble = call.ensemble or above.ensemble
  call.tenant, call.tags = call.tenant or above.tenant, call.tags or above.tags
  call.request_fingerprint = above.request_fingerprint or above.fingerprint
end

-- A child takes the id of one from before a rewind. If it is the same call, it goes on from what that achieved.
local function succeed(child, earlier, same_call)
  drop_dead_letter(earlier)
  if same_call then
    Launches.rewind(earlier)
    child.journal, child.history.created, child.history.started =
      earlier.journal, earlier.history.created, earlier.history.started
    child.life, child.repeats = earlier.life, earlier.repeats
    local spending = earlier.spending
    child.spending = spending and { usage = spending.usage, excess = spending.excess }
  else
    child.journal.epoch, child.journal.longest = (earlier.journal.epoch or 0) + 1, earlier.journal.longest
  end
  child.history.superseded = earlier.history.superseded
  if earlier.call.fingerprint == child.call.fingerprint then
    child.history.attempts = earlier.history.attempts
    if earlier.life and not same_call then require('doers/lives').start_over(child, earlier) end
  elseif earlier.history.started then
    require('doers/lives').supersede(child, earlier)
  end
  child.history.messages_sent = earlier.history.messages_sent
  if earlier.request and earlier.request.shown_state then Transitions.unlist(earlier) end
  Records.write(child.id, 'out', nil)
end

-- `planned` is as encode_child in encoding.py makes it. The child is unseen until its parent's commit releases it.
local function stage_child(parent, planned, token, scope)
  local id, place, journal = Ids.child(parent.id, planned.number), planned.place, parent.journal
  local _, request_path = Ids.split(Records.request_of(parent).id)
  place.request_path = request_path ~= '' and request_path or nil

  local earlier = planned.number <= (journal.longest or 0) and Records.get(id)
  if earlier and earlier.receipts and earlier.receipts.launch == token then return end
  if earlier and not States.FINISHED[earlier.state] then
    require('withdrawal').withdraw(earlier)
    Transitions.move(earlier, 'WAITING')
    if earlier.hold then require('limits/holds').release(earlier) end
    if earlier.call.unique then require('unique/succession').leave(earlier) end
  end
  local same_call = earlier
    and not planned.output
    and planned.call.kind ~= 'race' -- It is decided anew, since a contender may run again.
    and planned.call.kind ~= 'wait'
    and earlier.call.fingerprint == planned.call.fingerprint
    and planned.number <= (journal.reusable or 0)
  if same_call and earlier.state == 'COMPLETED' then
    place.step, place.needs = earlier.place.step, earlier.place.needs
    earlier.place, earlier.receipts = place, { launch = token }
    earlier.journal.epoch = (earlier.journal.epoch or 0) + 1
    return Records.save(earlier)
  end

  Launches.inherit(planned.call, parent, scope)
  local child = Dispatch.new_job(id, planned.call, planned.request)
  child.place = place
  if earlier then
    succeed(child, earlier, same_call)
    child.receipts = { launch = token }
  end
  -- A doer that has restarted goes on with the input that it gave itself.
  local keeps_input = child.life and child.life.restarts
  if planned.input and not keeps_input then Records.write(id, 'in', Arguments.text(planned.input)) end
  if planned.undo_input then Records.write(id, 'undo', Arguments.text(planned.undo_input)) end
  if planned.output then
    Records.write(id, 'out', Arguments.text(planned.output))
    child.state, child.history.started, child.history.finished = 'COMPLETED', Clock.now, Clock.now
  else
    child.wait = { on = 'siblings' }
  end
  Records.save(child)
end

-- `piece` has some of a launch's `children` and `joins`, and the `scope` that they inherit.
function Launches.stage(parent, piece, token)
  local longest = parent.journal.longest or 0
  for _, planned in ipairs(piece.children or {}) do
    stage_child(parent, planned, token, piece.scope)
    longest = math.max(longest, planned.number)
  end
  parent.journal.longest = longest > 0 and longest or nil
  for _, join in ipairs(piece.joins or {}) do
    Joins.open(parent, join)
  end
  Records.save(parent)
end

return Launches
