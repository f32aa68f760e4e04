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

local texts = {} -- by ensemble; false if none is known

local function key_of(consumer_id, ensemble)
  return Keys.of('launch', consumer_id .. ':' .. ensemble)
end

-- Call it before the commit is applied, which changes its tables. A token begins with the id of its consumer.
function KnownLaunches.keep(job, commit)
  Store.write('SET', key_of(commit.token:match('^[^.]*'), job.call.ensemble), cjson.encode(commit), 'PX', KEPT_FOR)
end

local function has_inputs(call, names)
  for _, name in ipairs(names) do
    if not (' ' .. (call.input_names or '') .. ' '):find(' ' .. name .. ' ', 1, true) then return false end
  end
  return true
end

local function read(job, consumer_id)
  local call = job.call
  if texts[call.ensemble] == nil then
    texts[call.ensemble] = Store.try_read('GET', key_of(consumer_id, call.ensemble)) or false
  end
  local commit = texts[call.ensemble] and cjson.decode(texts[call.ensemble])
  if not (commit and has_inputs(call, commit.same_given_inputs) and Allowance.spend(#commit.children)) then
    return nil
  end
  commit.job_id, commit.token, commit.scope, commit.busy = job.id, job.lease.token, call.scope, 0
  return commit
end

-- The commit that a consumer would make for a run that it has just claimed for the first time, if that is known.
function KnownLaunches.commit_for(job, consumer_id)
  return Faults.guard('the known launch of ' .. job.call.ensemble, read, nil, job, consumer_id)
end

return KnownLaunches
