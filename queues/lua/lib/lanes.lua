-- Keys: Celery's lists; queues; seen:<list>; tombstones:<list>; wake:<queue>.
-- A lane is one of a queue's lists, counted from 1. Its head is its right end, as in Celery.
local queues, arrivals, order, waking = {}, {}, {}, {}
local STEPS, DAY = {0, 3, 6, 9}, 86400000

function Lanes.of(queue, priority)
  local lane = #queue.steps
  while lane > 1 and queue.steps[lane] > priority do lane = lane - 1 end
  return lane
end

-- What the queue's workers published, or else what the caller knows.
function Lanes.queue(name)
  if queues[name] then return queues[name] end
  local text = call('HGET', NS .. 'queues', name)
  local queue = text and decode(text) or {steps = args.steps, sep = args.sep}
  queue.name, queue.steps, queue.keep, queue.lists = name, queue.steps or STEPS, queue.keep or DAY, {}
  queue.top = Lanes.of(queue, queue.ceiling or 0)
  for lane, step in ipairs(queue.steps) do
    queue.lists[lane] = step == 0 and name or name .. (queue.sep or '\6\22') .. step
  end
  queues[name] = queue
  return queue
end

function Lanes.forget(name) queues[name] = nil end

-- Rule of the queue: the aged level, then the longest wait, then the better base, then arrival.
function Lanes.rank(queue, lane, stamp)
  local since = floor(stamp / 1000)
  local level = lane
  if queue.interval then level = min(lane, max(queue.top, lane - floor((now - since) / queue.interval))) end
  return {queue.steps[level], since, queue.steps[lane], stamp}
end

function Lanes.before(a, b)
  for part = 1, 4 do
    if a[part] ~= b[part] then return a[part] < b[part] end
  end
  return false
end

-- Returns the newest stamp of a list, if it holds anything. Stamping only the newest of a stock
-- producer's messages dates all before it: each is as old as the first sighting that follows it.
function Lanes.see(list)
  local text = call('LINDEX', PREFIX .. list, 0)
  if not text then return nil end
  local stamp = Messages.head(text)
  if stamp then return stamp end
  local message = Messages.parse(text)
  local before
  for _, older in ipairs(call('LRANGE', PREFIX .. list, 1, 20)) do before = before or Messages.head(older) end
  message.stamp = max(now * 1000 + clock[2] % 1000, (before or 0) + 1)
  call('LSET', PREFIX .. list, 0, Messages.text(message))
  call('ZADD', NS .. 'seen:' .. list, message.stamp, digits(message.stamp))
  return message.stamp
end

function Lanes.sighting(list, after)
  local first = call('ZRANGEBYSCORE', NS .. 'seen:' .. list, after + 1, '+inf', 'LIMIT', 0, 1)[1]
  return tonumber(first) or now * 1000
end

function Lanes.stamp_at(list, index, after)
  local text = call('LINDEX', PREFIX .. list, index)
  return text and (Messages.head(text) or Lanes.sighting(list, after or 0)) or nil
end

function Lanes.waiting(queue, lane)
  local list = queue.lists[lane]
  local length = call('LLEN', PREFIX .. list)
  return length > 0 and max(0, length - call('ZCARD', NS .. 'tombstones:' .. list)) or 0
end

function Lanes.full(queue, more)
  if not queue.capacity then return false end
  for lane = 1, #queue.lists do more = more + Lanes.waiting(queue, lane) end
  return more > queue.capacity
end

function Lanes.wake(name) waking[name] = true end

-- A message that comes with a stamp goes to the front, and any other to the back.
function Lanes.push(message)
  local queue = Lanes.queue(message.queue)
  local list = queue.lists[min(message.lane, #queue.lists)]
  if not arrivals[list] then
    arrivals[list] = {front = {}, back = {}}
    order[#order + 1] = list
  end
  local side = arrivals[list][message.stamp and 'front' or 'back']
  side[#side + 1] = message
  waking[message.queue] = true
end

local function stamped(texts, message, stamp)
  local job = message.job and Records.get(message.job)
  if job then
    -- It was cancelled, or sent anew, later in this same script.
    if job.state ~= 'QUEUED' or job.stamp then return end
    job.stamp = digits(stamp)
    Records.save(job)
  end
  message.stamp = stamp
  texts[#texts + 1] = Messages.text(message)
end

function Lanes.flush()
  for _, list in ipairs(order) do
    local front, back, texts = arrivals[list].front, arrivals[list].back, {}
    if #back > 0 then
      local stamp = max(now * 1000 - 1, Lanes.see(list) or 0)
      for place, message in ipairs(back) do stamped(texts, message, stamp + place) end
      call_all('LPUSH', PREFIX .. list, texts)
    end
    if #front > 0 then
      local stamp = Lanes.stamp_at(list, -1) or math.huge
      texts = {}
      for place = #front, 1, -1 do
        stamp = min(stamp - 1, front[place].stamp)
        stamped(texts, front[place], stamp)
      end
      call_all('RPUSH', PREFIX .. list, texts)
    end
  end
  arrivals, order = {}, {}
end

function Lanes.quiet(name) waking[name] = nil end

-- One token wakes one worker, which leaves another if it does not take everything.
function Lanes.signal()
  for name in pairs(waking) do call('ZADD', NS .. 'wake:' .. name, 0, '') end
end
