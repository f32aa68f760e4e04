-- Starts a job that may have a `start_at` or a unique key: a request, an adopted task, or a leaf of a canvas.
local Clock = require('clock')
local Dispatch = require('dispatch')

local Beginnings = {}

-- Whether a call may have to wait for its start (see starts.lua).
function Beginnings.may_be_later(call)
  return call.unique or call.start_at or call.start_after
end

-- One that is `urgent` goes to the front of its queue, if it may start at once.
function Beginnings.start(job, urgent)
  local call = job.call
  if not Beginnings.may_be_later(call) then return Dispatch.start(job, urgent) end
  local start_at = call.start_at or call.start_after and job.history.created + call.start_after
  Dispatch.set_deadline(job, math.max(start_at or 0, Clock.now))
  job.wait = { on = 'start', start_at = start_at }
  if job.request then job.request.unstarted = nil end
  if call.unique then require('unique/arrivals').admit(job) end
  if job.wait then require('starts').start_if_ready(job, urgent) end
end

-- A leaf learns its key only in a delivery, which is not counted as an attempt. It would wait for ever for a key that
-- a job above it holds, so it counts as part of that job's work.
function Beginnings.start_leaf(job, rule)
  job.call.unique, job.history.attempts = rule, job.history.attempts - 1
  if require('unique/holding').is_held_above(job) then return Dispatch.start(job, true) end
  Beginnings.start(job, true)
end

return Beginnings
