-- A join is a chord: how many members it has, how many are done, and the body that they release.
-- The body is some of a job's children, the job itself, or the message that gathers a plain chord.
Joins.steps = {} -- what each kind of chore does to one number

local function locate(parent, number)
  local key, field = Records.locate(parent.id, 'join')
  return key, field .. ':' .. number
end

function Joins.open(parent, join)
  local key, field = locate(parent, join.number)
  join.number, join.done = nil, 0
  Records.store(key, field, encode(join))
end

-- Returns true, once, when every member is done.
function Joins.count(key, field, join, done)
  join.done = join.done + done
  local complete = join.done == join.size
  Records.store(key, field, not complete and encode(join))
  return complete
end

function Joins.steps.count(job, number)
  local parent = Records.parent(job)
  local key, field = locate(parent, number)
  local join = Records.fetch(key, field)
  if not join then return end
  join = decode(join)
  if job.state ~= 'COMPLETED' and not join.lenient then join.failed = true end
  if not Joins.count(key, field, join, 1) then return end
  if join.body then
    Chores.add(join.failed and 'skip' or 'release', parent, join.body)
  elseif parent.state == 'WAITING' then
    parent.woke, parent.open = parent.open, nil
    Jobs.enqueue(parent)
  end
end

local function child(parent, number) return Records.get(parent.id .. '~' .. number) end

-- A child is blocked once by its launch, and once by each chord whose body it is in.
local function release(parent, number, skip)
  local job = child(parent, number)
  if not (job and job.blocks) then return end
  job.blocks, job.skip = job.blocks > 1 and job.blocks - 1 or nil, job.skip or skip
  Records.save(job)
  if job.blocks then return end
  if job.state == 'COMPLETED' then
    Chores.add('count', job, job.joins)
  elseif job.skip or parent.halts and parent.failed or FINISHED[parent.state] then
    Jobs.cancel(job, 'it did not run, since other work failed or was cancelled', 'Skipped')
  elseif job.state == 'WAITING' then
    Jobs.start(job)
  end
end

function Joins.steps.release(parent, number) release(parent, number) end

function Joins.steps.skip(parent, number) release(parent, number, true) end

function Joins.steps.cancel(parent, number)
  local job = child(parent, number)
  if job then Jobs.cancel(job, 'the job above it ended') end
end

-- What is running may finish: its effects have begun, and a retry should not repeat them.
function Joins.steps.halt(parent, number)
  local job = child(parent, number)
  local tool = job and job.open and job.open == job.count and child(job, job.open)
  if job and (tool or job).state ~= 'RUNNING' then Jobs.cancel(job, 'another task failed', 'Skipped') end
end
