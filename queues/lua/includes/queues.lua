-- A queue's settings (see QueueSettings in priority.py), and the order of its messages.
-- A lane is one of a queue's lists. Lanes count from 1, the most urgent first.
local Arguments = require('arguments')
local Clock = require('clock')
local Faults = require('faults')
local Keys = require('keys')
local Store = require('store')

local Queues = {}

local CELERY_STEPS, CELERY_SEPARATOR = { 0, 3, 6, 9 }, '\6\22'
local DAY = 86400000

local queues = {}
local layouts = {} -- by their JSON, which a worker's queues all share

function Queues.lane_of(queue, priority)
  local lane = #queue.steps
  while lane > 1 and queue.steps[lane] > priority do
    lane = lane - 1
  end
  return lane
end

-- Settings with their defaults. Adding 0 raises an error, here and not in some job's work, for one that is no number.
local function layout_of(settings)
  local steps, suffixes = settings.steps or CELERY_STEPS, {}
  assert(steps[1], 'it has no priority steps')
  for lane, step in ipairs(steps) do
    suffixes[lane] = step + 0 == 0 and '' or string.format('%s%d', settings.sep or CELERY_SEPARATOR, step)
  end
  local layout = {
    steps = steps,
    suffixes = suffixes, -- what follows the queue's name in the name of each list
    keep = (settings.keep or DAY) + 0,
    capacity = settings.capacity and settings.capacity + 0,
    interval = settings.interval and settings.interval + 0,
    ceiling = (settings.ceiling or 0) + 0,
    share = (settings.share or 1) + 0,
    event_channel = settings.events and settings.events .. 'task.',
    host = settings.host,
  }
  return { __index = layout }
end

function Queues.from_settings(name, settings)
  return setmetatable({ name = name }, layout_of(settings))
end

local function load(name, layout, published)
  if published == nil then published = Store.read('HGET', Keys.QUEUES, name) end
  if not published then
    local queue = Queues.from_settings(name, Arguments.layout or layout or {})
    queue.is_unpublished = true
    return queue
  end
  layouts[published] = layouts[published] or layout_of(cjson.decode(published))
  return setmetatable({ name = name, published = published }, layouts[published])
end

local function with_fault(reason, name)
  local queue = Queues.from_settings(name, {})
  queue.fault = reason
  return queue
end

-- With the settings that its workers published, or else with the caller's `layout`, or else with the one that is
-- given here. A queue that has a `fault` gives no messages and takes none.
function Queues.get(name, layout)
  queues[name] = queues[name] or Faults.guard('queue ' .. name, load, with_fault, name, layout)
  return queues[name]
end

-- The same for some names, with one read.
function Queues.get_all(names)
  local found, published = {}, names[1] and Store.read('HMGET', Keys.QUEUES, unpack(names))
  for place, name in ipairs(names) do
    queues[name] = queues[name] or Faults.guard('queue ' .. name, load, with_fault, name, nil, published[place])
    found[place] = queues[name]
  end
  return found
end

function Queues.list_name(queue, lane)
  return queue.name .. queue.suffixes[lane]
end

-- Those that have had a worker or a request.
function Queues.known_names()
  return Store.read('ZRANGE', Keys.QUEUE_NAMES, 0, -1)
end

-- What decides a message's place. Its `level` is its priority after aging.
function Queues.rank(queue, lane, stamp)
  local since = math.floor(stamp / 1000)
  local aged_lane = lane
  if queue.interval and Clock.now - since >= queue.interval then
    local promotions = math.floor((Clock.now - since) / queue.interval)
    aged_lane = math.min(lane, math.max(Queues.lane_of(queue, queue.ceiling), lane - promotions))
  end
  return { level = queue.steps[aged_lane], since = since, priority = queue.steps[lane], stamp = stamp }
end

function Queues.goes_before(rank, other)
  if rank.level ~= other.level then return rank.level < other.level end
  if rank.since ~= other.since then return rank.since < other.since end
  if rank.priority ~= other.priority then return rank.priority < other.priority end
  return rank.stamp < other.stamp
end

return Queues
