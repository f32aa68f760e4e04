-- Holds a job back from its queue until its `start_at`, the end of its debounce, and its turn at its unique key (see
-- WaitForStart in start_records.py). Only jobs that have one of these come this way.
local Clock = require('clock')
local Dispatch = require('dispatch')
local Events = require('events')
local Keys = require('keys')
local Store = require('store')
local Timers = require('timers')
local Transitions = require('transitions')

local Starts = {}

-- The end of the job in front lets the next one start. That one also looks for itself, in case the other's record was
-- lost: after so many milliseconds, and then less and less often.
local FIRST_LOOK = 60000

local function unless_passed(time)
  return time and time > Clock.now and time or nil
end

local function let_start(job, urgent)
  Store.write('ZREM', Keys.of('scheduled', job.call.queue), job.id)
  Timers.clear(job.call.priority, 'wake ' .. job.id)
  if job.call.unique then require('unique/holding').take(job) end
  if job.request then job.request.unstarted = true end
  Dispatch.enqueue(job, { starts_attempt = true, urgent = urgent })
end

-- Lets a job that waits for its start join its queue if it may, and otherwise notes what holds it back.
function Starts.start_if_ready(job, urgent)
  local wait = job.wait
  wait.start_at, wait.quiet_at = unless_passed(wait.start_at), unless_passed(wait.quiet_at)
  wait.behind = job.call.unique and require('unique/holding').job_in_front(job)
  local delay = math.max(wait.start_at or Clock.now, wait.quiet_at or Clock.now) - Clock.now
  if delay == 0 and not wait.behind then return let_start(job, urgent) end

  local is_news = not wait.ends_at
  Store.write('ZADD', Keys.of('scheduled', job.call.queue), Clock.now + delay, job.id)
  Dispatch.wait_at_most(job, wait, delay > 0 and delay or math.max(FIRST_LOOK, Clock.now - job.history.created))
  Transitions.move(job, 'WAITING')
  if is_news then Events.add(job, 'waiting', { reason = 'its start' }) end
end

return Starts
