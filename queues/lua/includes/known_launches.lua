-- Every run of most ensembles begins with the same commit, which launches its tasks. So the broker keeps that commit
-- for a while, for the consumer whose code made it. When that consumer comes to another run, the broker makes the
-- commit in its place, and the consumer is given the first task at once.
local Allowance = require('allowance')
local Faults = require('faults')
local Keys = require('keys')
local Store = require('store')

local KnownLaunches = {}

-- In milliseconds. After that a worker launches one run itself, and so notices if anything has begun to watch it.
local KEPT_FOR = 60000

local launch_texts = {} -- by ensemble; false if none is known

local function key_of(consumer_id, ensemble)
  return Keys.of('launch', consumer_id .. ':' .. ensemble)
end

-- Call it before the commit is applied, which changes its tables. A token begins with the id of its consumer.
function KnownLaunches.save(job, commit)
  Store.write('SET', key_of(commit.token:match('^[^.]*'), job.call.ensemble), cjson.encode(commit), 'PX', KEPT_FOR)
end

local function has_inputs(call, names)
  for _, name in ipairs(names) do
    if not (' ' .. (call.input_names or '') .. ' '):find(' ' .. name .. ' ', 1, true) then return false end
  end
  return true
end

-- The slot that claimed a run must go to one of its first tasks, or work of a worse level could take it. So those must
-- join the run's own queue, and the script must have allowance left both to write them and to release them.
local function can_start_at_once(commit, queue_name)
  for _, child in ipairs(commit.children) do
    if not child.place.after and (child.call.queue or queue_name) ~= queue_name then return false end
  end
  return Allowance.left() >= 2 * #commit.children
end

local function prepare_commit(job, consumer_id)
  local call = job.call
  if launch_texts[call.ensemble] == nil then
    launch_texts[call.ensemble] = Store.try_read('GET', key_of(consumer_id, call.ensemble)) or false
  end
  local commit = launch_texts[call.ensemble] and cjson.decode(launch_texts[call.ensemble])
  if not (commit and has_inputs(call, commit.repeatable_for_inputs) and can_start_at_once(commit, call.queue)) then
    return nil
  end
  Allowance.spend(#commit.children)
  commit.job_id, commit.token, commit.scope, commit.busy = job.id, job.lease.token, call.scope, 0
  return commit
end

-- The commit that a consumer would make for a run that it has just claimed for the first time, if that is known.
function KnownLaunches.commit_for(job, consumer_id)
  if job.call.need then return nil end -- Other code gave it a limit, whose permit is named by a lease of its own.
  return Faults.guard('the known launch of ' .. job.call.ensemble, prepare_commit, nil, job, consumer_id)
end

return KnownLaunches
