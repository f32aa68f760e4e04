-- The signals of a request. Each has a number, and waits among the unread ones of its name until a child of the kind
-- "signal" takes it. It is kept even then, since an attempt that starts from the top must get it again.
local Clock = require('clock')
local Ids = require('ids')
local LinkedLists = require('doers/linked_lists')
local Records = require('records')

local Signals = {}

local function read(root_id, number)
  local text = Records.read(root_id, 'signal:' .. number)
  return text and cjson.decode(text)
end

local function write(root_id, number, signal)
  Records.write(root_id, 'signal:' .. number, signal and cjson.encode(signal))
end

local function count_unread(root_id, change)
  local root = Records.get(root_id)
  root.request.mailbox.unread = root.request.mailbox.unread + change
  Records.save(root)
end

function Signals.add(root, name, value)
  local mailbox = root.request.mailbox
  mailbox.sent = mailbox.sent + 1
  local arrival = { Clock.now, root.request.event_count or 0, mailbox.sent }
  write(root.id, mailbox.sent, { number = mailbox.sent, name = name, arrival = arrival })
  Records.write(root.id, 'signal-value:' .. mailbox.sent, value)
  LinkedLists.insert(root.id, 'unread:' .. name, tostring(mailbox.sent))
  count_unread(root.id, 1)
end

function Signals.oldest_unread(root_id, name)
  local number = LinkedLists.next(root_id, 'unread:' .. name)
  return number and read(root_id, number)
end

-- The signal that a receive would take now, if one came before its timeout.
function Signals.due_to(receive)
  local signal = Signals.oldest_unread(Ids.root(receive.id), receive.call.name)
  local ends_at = receive.wait.ends_at
  return signal and (not ends_at or signal.arrival[1] < ends_at) and signal or nil
end

-- Makes a signal the output of a receive. Each job above notes between which numbers its signals lie.
function Signals.take(receive, signal)
  local root_id, number = Ids.root(receive.id), signal.number
  signal.taker = receive.id
  write(root_id, number, signal)
  LinkedLists.remove(root_id, 'unread:' .. signal.name, tostring(number))
  count_unread(root_id, -1)
  Records.write(receive.id, 'out', Records.read(root_id, 'signal-value:' .. number))
  local above = Records.parent(receive)
  while above do
    above.life = above.life or {}
    local taken = above.life.signals_taken or { number, number }
    above.life.signals_taken = { math.min(taken[1], number), math.max(taken[2], number) }
    Records.save(above)
    above = Records.parent(above)
  end
end

-- A signal, and the number of the job's child that took it or is above the one that did.
local function taken_beneath(job, number)
  local signal, prefix = read(Ids.root(job.id), number), job.id .. '~'
  if not (signal and signal.taker and signal.taker:sub(1, #prefix) == prefix) then return nil end
  return signal, tonumber(signal.taker:match('^%d+', #prefix + 1))
end

-- Makes a signal unread again, if it was taken by one of the job's children after `last_kept`. Returns its name then.
function Signals.put_back(job, number, last_kept)
  local signal, child_number = taken_beneath(job, number)
  if not signal or child_number <= last_kept then return nil end
  local root_id, list = Ids.root(job.id), 'unread:' .. signal.name
  signal.taker = nil
  write(root_id, number, signal)
  local successor = LinkedLists.next(root_id, list)
  while successor and tonumber(successor) < number do
    successor = LinkedLists.next(root_id, list, successor)
  end
  LinkedLists.insert(root_id, list, tostring(number), successor)
  count_unread(root_id, 1)
  return signal.name
end

-- Deletes a signal, if it was taken in a life that the job has left by a restart.
function Signals.erase(job, number)
  local signal, child_number = taken_beneath(job, number)
  if not signal or child_number > job.life.forgotten then return end
  write(Ids.root(job.id), number, nil)
  Records.write(Ids.root(job.id), 'signal-value:' .. number, nil)
end

-- The signal that a receive took did not fit, and that ended its doer's attempt. So the signal is gone, and the receive
-- counts as failed, which has the next attempt wait again.
function Signals.refuse(receive)
  if receive.state ~= 'COMPLETED' then return end
  local root_id, number = Ids.root(receive.id), receive.history.arrival[3]
  write(root_id, number, nil)
  Records.write(root_id, 'signal-value:' .. number, nil)
  Records.write(receive.id, 'out', nil)
  receive.state = 'FAILED'
  receive.error = { type = 'InvalidInput', message = "the signal '" .. receive.call.name .. "' did not fit" }
  Records.save(receive)
end

-- Races listen for the signals that their receives would take, and are offered them in the order in which they began.
function Signals.listen(race, name)
  LinkedLists.insert(Ids.root(race.id), 'listeners:' .. name, race.id)
end

function Signals.stop_listening(race_id, name)
  LinkedLists.remove(Ids.root(race_id), 'listeners:' .. name, race_id)
end

function Signals.first_listener(root_id, name)
  return LinkedLists.next(root_id, 'listeners:' .. name)
end

return Signals
