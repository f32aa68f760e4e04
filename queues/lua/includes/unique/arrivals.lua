-- What a new request does to the other jobs of its unique key, as its `when_busy` says.
local Clock = require('clock')
local KeyStates = require('unique/key_states')

local Arrivals = {}

-- Stamps that are closer than this do not tell which message was sent first: a stock producer's burst shares one, and
-- that of a message which was given back is lowered a little. A millisecond is 1,000 of these.
local STAMP_DOUBT = 500

-- Nobody can follow these in the place of another job, so one that is skipped has a record, which is cancelled.
local CELERY_TASKS = { plain = true, signature = true }

-- The newest unfinished job of a call's key.
function Arrivals.unfinished(call)
  local name = KeyStates.name_of(call)
  return KeyStates.waiter(name) or KeyStates.holder(name)
end

-- Workers that work side by side bring a key's messages in any order. This notes where a leased one belongs.
function Arrivals.note_order(call, message, token)
  call.unique.stamp = require('messages').stamp_text(message.stamp)
  call.unique.leased_until = require('sorted_sets').score(require('keys').LEASES, token)
end

-- Whether a job that comes now was asked for before another that came earlier.
local function was_overtaken(job, by)
  local own, other = job.call.unique, by.call.unique
  if own.is_stray_retry then return true end
  if not own.stamp then return false end
  local lead = (tonumber(other.stamp) or by.history.created * 1000) - tonumber(own.stamp)
  -- Where the stamps leave doubt, the order of the two claims decides, and a later claim's lease ends later.
  local claims_differ = other.leased_until and other.leased_until ~= own.leased_until
  if math.abs(lead) < STAMP_DOUBT and claims_differ then return other.leased_until > own.leased_until end
  return lead > 0
end

-- No worker may have been there to end a job at its deadline.
local function enforce_deadline(job)
  if job and job.deadline then require('endings').enforce_deadline(job) end
end

-- A plain task's result is stored, and what follows it is sent, a moment before its job ends.
local function holder_at_work(name)
  local holder = KeyStates.holder(name)
  return holder and not (holder.lease and holder.lease.has_returned) and holder or nil
end

local function kept(name)
  if tonumber(KeyStates.get(name, 'kept_until') or 0) <= Clock.now then return nil end
  local job = KeyStates.job(name, 'kept')
  return job and job.state == 'COMPLETED' and job or nil
end

local function debounce(wait, rule)
  wait.first_asked = wait.first_asked or Clock.now
  wait.quiet_at = Clock.now + rule.debounce
  if rule.max_wait then wait.quiet_at = math.min(wait.quiet_at, wait.first_asked + rule.max_wait) end
end

-- The job that answers for a call which is to be skipped, or nil if the call needs a job of its own. A plain task has
-- no result that a request could share, and takes none from a job that is kept.
function Arrivals.skip(call)
  local rule, is_celery_task = call.unique, CELERY_TASKS[call.kind]
  if rule.when_busy ~= 'skip' then return nil end
  local name = KeyStates.name_of(call)
  enforce_deadline(KeyStates.waiter(name))
  enforce_deadline(KeyStates.holder(name))
  local waiter = KeyStates.waiter(name)
  local answer = waiter or holder_at_work(name) or not is_celery_task and kept(name)
  if not answer or answer.call.kind == 'plain' and not is_celery_task then return nil end
  if waiter and rule.debounce and not rule.is_stray_retry then
    debounce(waiter.wait, rule)
    require('starts').start_if_ready(waiter)
  end
  return answer
end

-- Revoking one of two messages that have the same task id would revoke both, so that one just goes.
local function give_way(job, winner, what_it_did, error_type)
  local why = "job '" .. KeyStates.shown_id(winner) .. "' " .. what_it_did
  if job.call.kind == 'plain' and KeyStates.shown_id(job) == KeyStates.shown_id(winner) then
    require('task_releases').release(job, why)
  else
    require('endings').cancel(job, why, error_type)
  end
end

local function replace(job, successor)
  give_way(job, successor, 'took its place', 'Replaced')
end

-- The jobs whose places a new one would take.
local function rivals_of(job, name)
  local rivals, waiter = {}, KeyStates.waiter(name)
  local holder = job.call.unique.when_busy == 'replace' and holder_at_work(name)
  if waiter and waiter.id ~= job.id then rivals[#rivals + 1] = waiter end
  if holder and holder.id ~= job.id then rivals[#rivals + 1] = holder end
  return rivals
end

-- Makes a job that waits for its start the waiter of its key, or else cancels it. One that comes again, as a retry, is
-- not debounced.
function Arrivals.admit(job)
  local rule = job.call.unique
  local was_admitted_before = rule.queue ~= nil -- Only the next lines set it.
  local is_retry = was_admitted_before or rule.is_stray_retry
  rule.queue = rule.queue or job.call.queue
  local answer = CELERY_TASKS[job.call.kind] and Arrivals.skip(job.call)
  if answer then return give_way(job, answer, 'has its unique key', 'Duplicate') end

  local name = KeyStates.name_of(job.call)
  local rivals = rivals_of(job, name)
  if rivals[1] and was_overtaken(job, rivals[1]) then return replace(job, rivals[1]) end
  for _, rival in ipairs(rivals) do
    job.wait.first_asked = job.wait.first_asked or rival.wait and rival.wait.first_asked
    replace(rival, job)
  end
  if rule.debounce and not is_retry then debounce(job.wait, rule) end
  KeyStates.set(name, 'waiter', job.id)
  KeyStates.set(name, 'kept', nil)
  KeyStates.set(name, 'kept_until', nil)
end

return Arrivals
