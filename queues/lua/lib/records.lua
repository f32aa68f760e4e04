-- Keys: run:<request id>, jobs:<queue>:<state>, queue-names. Channels: events:<id>, done:<id>.
-- A request and all beneath it live in one hash, so they expire together or not at all.
-- Job "a~2~1" is the first child of the second child of request "a". Writes wait until the flush.
local jobs, dirty, pending, moved, told, expiring = {}, {}, {}, {}, {}, {}
local ACTIVE = {QUEUED = 1, RUNNING = 1}

function Records.split(id) return id:match('^([^~]*)(.*)$') end

function Records.locate(id, field)
  local root, path = Records.split(id)
  return NS .. 'run:' .. root, field .. path
end

function Records.fetch(key, field)
  local value = (pending[key] or NONE)[field]
  if value == nil then return call('HGET', key, field) end
  return value
end

-- A value of false deletes the field.
function Records.store(key, field, value)
  pending[key] = pending[key] or {}
  pending[key][field] = value
end

function Records.read(id, field) return Records.fetch(Records.locate(id, field)) end

function Records.write(id, field, value)
  local key, name = Records.locate(id, field)
  Records.store(key, name, value)
end

function Records.size(id, field)
  local key, name = Records.locate(id, field)
  local value = (pending[key] or NONE)[name]
  return value and #value or call('HSTRLEN', key, name)
end

function Records.get(id)
  if jobs[id] == nil then
    local text = Records.read(id, 'job')
    jobs[id] = text and decode(text)
  end
  return jobs[id] or nil
end

function Records.save(job)
  jobs[job.id], dirty[job.id] = job, job
end

function Records.root(job) return Records.get((Records.split(job.id))) end

function Records.parent(job)
  local id = job.id:match('^(.*)~%d+$')
  return id and Records.get(id)
end

-- The request that a job works for. A delegation is a request of its own, with a home queue.
function Records.request(job)
  return job.home and job or Records.get(Records.split(job.id) .. (job.under or ''))
end

function Records.move(job, state)
  local request = Records.request(job)
  request.active = (request.active or 0) + (ACTIVE[state] or 0) - (ACTIVE[job.state] or 0)
  job.state = state
  moved[request.id] = request
  Records.save(job)
  Records.save(request)
end

function Records.tell(job, what, detail)
  local root = Records.root(job)
  root.events = (root.events or 0) + 1
  Records.save(root)
  local path = job.id:sub(#root.id + 1)
  Records.write(root.id, 'event' .. root.events, encode({now, path, what, job.kind, job.name, detail}))
  told[root.id] = true
end

-- An `after` of false keeps the key for ever.
function Records.expire(key, after) expiring[key] = after end

local function index(request)
  local shown = request.state
  if not FINISHED[shown] then
    shown = request.fresh and 'QUEUED' or request.active > 0 and 'RUNNING' or 'WAITING'
  end
  if shown == request.shown then return end
  local base = NS .. 'jobs:' .. request.home .. ':'
  if request.shown then
    call('ZREM', base .. request.shown, request.id)
  else
    call('ZADD', NS .. 'queue-names', 0, request.home)
  end
  request.shown = shown
  local key, keep = base .. shown, Lanes.queue(request.home).keep
  call('ZADD', key, now, request.id)
  if not FINISHED[shown] then return end
  call('PUBLISH', NS .. 'done:' .. request.id, '')
  if keep > 0 then
    call_all('ZREM', key, call('ZRANGEBYSCORE', key, '-inf', now - keep, 'LIMIT', 0, 50))
    call('PEXPIRE', key, keep)
  end
end

function Records.flush()
  for _, request in pairs(moved) do index(request) end
  for id, job in pairs(dirty) do Records.write(id, 'job', encode(job)) end
  for key, fields in pairs(pending) do
    local set, unset = {}, {}
    for field, value in pairs(fields) do
      if value then
        set[#set + 1] = field
        set[#set + 1] = value
      else
        unset[#unset + 1] = field
      end
    end
    call_all('HSET', key, set)
    call_all('HDEL', key, unset)
  end
  for key, after in pairs(expiring) do
    if after then call('PEXPIRE', key, after) else call('PERSIST', key) end
  end
  for id in pairs(told) do call('PUBLISH', NS .. 'events:' .. id, '') end
end
