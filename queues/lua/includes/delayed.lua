-- Messages that wait for a time before they go back to their queue. Each has a name, and a timer. Two listings lead to
-- those names, by queue and by task id; no message depends on them to come back.
local Clock = require('clock')
local Hashes = require('hashes')
local Keys = require('keys')
local Messages = require('messages')
local Queues = require('queues')
local Store = require('store')
local Timers = require('timers')

local Delayed = {}

local NAMES_BY_TASK_ID = Keys.of('delayed-ids')

local count = 0

local function unused_name()
  local name
  repeat
    count = count + 1
    name = string.format('%.0f.%d.%d', Clock.now, Clock.microseconds, count)
  until not Hashes.get(Keys.DELAYED, name)
  return name
end

-- The names of a queue's delayed messages, by the time when each is due.
function Delayed.listing_key(queue_name)
  return Keys.of('due', queue_name)
end

-- The name of a plain task's delayed message, if it has one.
function Delayed.name_of(task_id)
  return Store.try_read('HGET', NAMES_BY_TASK_ID, task_id) or nil
end

-- Gives a message that is stored under a name its timer, and lists it.
function Delayed.schedule(name, message, delay)
  local steps = Queues.get(message.queue).steps
  Timers.set(steps[message.lane] or steps[#steps], 'message ' .. name, delay)
  Store.write('ZADD', Delayed.listing_key(message.queue), Clock.now + delay, name)
  local task_id = Messages.task_id(message)
  if task_id then Store.write('HSET', NAMES_BY_TASK_ID, task_id, name) end
end

-- `name` may be the token of the lease that the message had.
function Delayed.hold(message, delay, name)
  name = name or unused_name()
  message.stamp = message.stamp or Clock.now * 1000
  Hashes.set(Keys.DELAYED, name, Messages.pack(message))
  Delayed.schedule(name, message, delay)
end

function Delayed.hold_for_faulty_queue(message)
  Delayed.hold(message, require('faults').SPOILED_KEY_PAUSE)
end

-- The message, which stays where it is.
function Delayed.get(name)
  local packed = Hashes.get(Keys.DELAYED, name)
  return packed and Messages.unpack(packed)
end

-- Removes a message whose timer has fired, and returns it.
function Delayed.take(name)
  local message = Delayed.get(name)
  if not message then return nil end
  Hashes.set(Keys.DELAYED, name, nil)
  Store.write('ZREM', Delayed.listing_key(message.queue), name)
  local task_id = Messages.task_id(message)
  if task_id and Delayed.name_of(task_id) == name then Store.write('HDEL', NAMES_BY_TASK_ID, task_id) end
  return message
end

-- The same, ahead of its time. The queue's levels may have changed since its timer was set.
function Delayed.take_early(name)
  for level = 0, Timers.LOWEST_LEVEL do
    Timers.clear(3 * level, 'message ' .. name)
  end
  return Delayed.take(name)
end

-- Calls `visit(name, message)` for a page of a queue's delayed messages, the soonest first, and returns the length of
-- that page. A name whose message is missing or damaged leaves the listing.
function Delayed.visit_page(queue_name, offset, most, visit)
  local key = Delayed.listing_key(queue_name)
  local names = Store.read('ZRANGE', key, offset, offset + most - 1)
  for _, name in ipairs(names) do
    local message = require('faults').guard('the delayed message ' .. name, Delayed.get, nil, name)
    if message then
      visit(name, message)
    else
      Store.write('ZREM', key, name)
    end
  end
  return #names
end

return Delayed
