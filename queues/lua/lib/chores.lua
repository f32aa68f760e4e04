-- Keys: chores. Work whose size users decide is done a piece at a time, so that no script holds Redis
-- for long. A chore applies one step to ranges of numbers; what is left waits for any later script.
local queue, at, allowance, resumed = {}, 1, 60, false

function Chores.spend(amount)
  allowance = allowance - (amount or 1)
  return allowance >= 0
end

-- `ranges` is flat: first, last, first, last.
function Chores.add(kind, job, ranges)
  queue[#queue + 1] = {kind = kind, id = job.id, epoch = job.epoch, ranges = ranges}
end

function Chores.serve(line) queue[#queue + 1] = {line = line} end

local function work(chore)
  if chore.line then return Limits.serve(chore.line) end
  local job, ranges = Records.get(chore.id), chore.ranges
  if not job or job.epoch ~= chore.epoch then return true end
  for place = chore.place or 1, #ranges, 2 do
    for number = place == chore.place and chore.number or ranges[place], ranges[place + 1] do
      if not Chores.spend() then
        chore.place, chore.number = place, number
        return false
      end
      Joins.steps[chore.kind](job, number)
    end
  end
  return true
end

function Chores.run()
  while queue[at] and work(queue[at]) do at = at + 1 end
end

-- Takes up what earlier scripts left, after this script's own. Returns true if some may remain.
function Chores.resume()
  Chores.run()
  while not queue[at] and Chores.spend() do
    local text = call('LPOP', NS .. 'chores')
    if not text then return false end
    queue[at], resumed = decode(text), true
    Chores.run()
  end
  return true
end

function Chores.flush()
  local left = {}
  -- What came from the front goes back there, so that a job's cancellation ends before it is counted.
  for place = at, #queue do left[resumed and #queue - place + 1 or #left + 1] = encode(queue[place]) end
  call_all(resumed and 'LPUSH' or 'RPUSH', NS .. 'chores', left)
  return #left > 0
end
