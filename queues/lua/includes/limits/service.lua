-- Serves the line of a gate: wakes as many calls as it admits, each with its permit.
local Allowance = require('allowance')
local Dispatch = require('dispatch')
local Faults = require('faults')
local Gates = require('limits/gates')
local Hashes = require('hashes')
local Keys = require('keys')
local Lines = require('limits/lines')
local Pauses = require('pauses')
local Permits = require('limits/permits')
local Queues = require('queues')
local Records = require('records')
local Timers = require('timers')

local Service = {}

-- Serving a call costs about as much as three jobs' changes of state.
local CALL_COST = 3

local function wake(job, has_permit)
  Lines.leave(job)
  local wait = job.wait
  if job.request and not job.history.started then job.request.unstarted = true end
  Dispatch.enqueue(
    job,
    { urgent = true, has_permit = has_permit, starts_attempt = wait.starts_attempt, deaths = wait.deaths }
  )
  job.message.returned_unstarted = wait.returned_unstarted
end

-- Two gates that open in turn would pass a whole line to and fro for each permit. So calls that have been sent back
-- once go on to a later gate one at a time for each tenant: the others wait where they are until that scout has left
-- it. Returns whether someone else is now first in the line.
local function move(job, gate, onward)
  local wait, from = job.wait, job.wait.gate
  local goes_as_scout = onward and wait.was_sent_back
  local scout_id = goes_as_scout and Hashes.get(Keys.SCOUTS, Lines.scout_field(from, job))
  local scout_is_ahead = scout_id
    and Faults.guard('the scout ' .. scout_id, function()
      local scout = Records.get(scout_id)
      return Lines.gate_of(scout) == gate.name and not Queues.goes_before(Lines.rank(job), Lines.rank(scout))
    end)
  if scout_is_ahead then return Lines.let_others_pass(job) end
  Lines.stand(job, gate.name)
  if not onward then wait.was_sent_back = true end
  if goes_as_scout then
    wait.scout_of = from
    Hashes.set(Keys.SCOUTS, Lines.scout_field(from, job), job.id)
  end
  return true
end

local function transfer(job, gate_name)
  if Lines.gate_of(job) == gate_name then return false end
  Lines.transfer(job, gate_name)
  return true
end

-- Returns whether someone else is now first. A job that is paused could not use its permit, and would keep it from
-- others, so it waits in the line of its pause.
local function serve_first(gate_name, job)
  local pause_gate = Pauses.gate_for(job.call.queue, job.call.tenant)
  if pause_gate then return transfer(job, pause_gate) end
  local need = job.wait.need
  local gates = Gates.of(job, need)
  if Gates.exhausted(gates, need) then
    wake(job) -- to be told so
    return true
  end
  local own_place = Gates.own_place(gates, job)
  local closed_for = own_place > 0 and Gates.closed_for(gates[own_place], job, need)
  if closed_for and closed_for < math.huge then Lines.serve_later(gate_name, job, closed_for) end
  if closed_for then return false end
  local obstacle, place = Gates.obstacle(gates, job, need)
  if obstacle and own_place == 0 then return transfer(job, obstacle.name) end
  if obstacle then return move(job, obstacle, place > own_place) end
  Permits.keep_for_worker(job, Permits.grant(gates, job, need))
  wake(job, true)
  return true
end

function Service.serve(gate_name)
  Faults.guard('the line of ' .. gate_name, function()
    while true do
      local job = Lines.first(gate_name)
      if not job then return Lines.rest(gate_name) end
      if not Allowance.spend(CALL_COST) then return Lines.serve_later(gate_name, job, 0) end
      if not Lines.guard(job.id, function()
        return serve_first(gate_name, job)
      end) then return end
    end
  end, function()
    Timers.set(0, 'line ' .. gate_name, Faults.SPOILED_KEY_PAUSE)
  end)
end

-- For a call that was set aside, and has been mended. It will ask for its permit again.
function Service.restart_call(job_id)
  local job = Records.get(job_id)
  if Lines.gate_of(job) then wake(job) end
end

return Service
