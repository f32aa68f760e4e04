-- Starts again a request that did not complete. Its cancellation may still be spreading, and must end first.
-- Arguments: job_id, and a nonce by which a repeat of this call is known.
local Arguments = require('arguments')
local Beginnings = require('beginnings')
local ChoreWork = require('chore_work')
local Endings = require('endings')
local Hashes = require('hashes')
local Keys = require('keys')
local Launches = require('launches')
local Records = require('records')
local States = require('states')

local function ended_badly(job)
  return States.FINISHED[job.state] and job.state ~= 'COMPLETED'
end

if Records.is_of_format_1(Arguments.job_id) then
  local stored = require('lookup').job(Arguments.job_id)
  local is_repeat = stored.receipts and stored.receipts.client == Arguments.nonce
  if not (ended_badly(stored) or is_repeat) then return { found = true, caught_up = true } end
end
local job = Records.get(Arguments.job_id)
if not job then return nil end
if job.receipts and job.receipts.client == Arguments.nonce then
  return { found = true, caught_up = true, retried = true }
end
Endings.enforce_deadline(job)
ChoreWork.run()
if not ended_badly(job) then return { found = true, caught_up = true } end
if job.life and job.life.has_failed_undo then return { found = true, has_failed_undo = true } end
if not ChoreWork.catch_up(job.id) then return { found = true } end
-- An old request must not take the place of a newer one.
if job.call.unique and require('unique/arrivals').unfinished(job.call) then
  return { found = true, caught_up = true }
end

job.receipts = job.receipts or {}
job.receipts.client = Arguments.nonce
Hashes.expire(Keys.of('request', job.id), nil)
Launches.rewind(job)
-- A deploy may have changed the budget or the limits. Its next worker states them again.
job.call.need, job.history.in_line_since = nil, nil
if job.spending then job.spending.budget = nil end
Records.write(job.id, 'out', nil)
Beginnings.start(job)
return { found = true, caught_up = true, retried = true }
