-- How a doer waits for its loose children. It launches one more child, whose `needs` are its contenders. One of the
-- kind "race" completes when the first of them has ended, and its output is that one's number. One of the kind "wait"
-- completes when they all have.
local Clock = require('clock')
local Endings = require('endings')
local Ids = require('ids')
local Records = require('records')
local Signals = require('doers/signals')
local States = require('states')

local Races = {}

local function contenders_of(race)
  local parent_id, needs, contenders = Ids.parent(race.id), race.place.needs, {}
  for place = 1, #needs, 2 do
    for number = needs[place], needs[place + 1] do
      table.insert(contenders, Records.get(Ids.child(parent_id, number)))
    end
  end
  return contenders
end

-- When a contender reached the line, if it has. A timer that is due has, though no worker may have been there to fire
-- it, and so has a receive whose signal is there. That signal is returned too.
local function arrival_of(job)
  if States.FINISHED[job.state] then return job.history.arrival or { job.history.finished, 0, 0 } end
  if job.call.task or job.wait.on == 'siblings' then return nil end
  local signal = job.call.kind == 'signal' and Signals.due_to(job)
  if signal then return signal.arrival, signal end
  local ends_at = job.wait.ends_at
  return ends_at and ends_at <= Clock.now and { ends_at, 0, 0 } or nil
end

local function is_earlier(arrival, other)
  for place = 1, #arrival do
    if arrival[place] ~= other[place] then return arrival[place] < other[place] end
  end
  return false
end

local function end_with_winner(race, winner, arrival, signal)
  if signal then
    Signals.take(winner, signal)
    winner.history.arrival = arrival
    Endings.finish(winner, 'COMPLETED')
  elseif not States.FINISHED[winner.state] then
    Endings.time_out(winner)
  end
  Records.write(race.id, 'out', string.format('{"raw":"%d","json":true}', Ids.number(winner.id)))
  Endings.finish(race, 'COMPLETED')
end

-- Ends a race if any contender has arrived. Returns whether it did.
local function decide(race, contenders)
  local winner, earliest, winning_signal
  for _, contender in ipairs(contenders) do
    local arrival, signal = arrival_of(contender)
    if arrival and (not earliest or is_earlier(arrival, earliest)) then
      winner, earliest, winning_signal = contender, arrival, signal
    end
  end
  if winner then end_with_winner(race, winner, earliest, winning_signal) end
  return winner ~= nil
end

local function listen(race, contenders)
  local names, is_listening = {}, {}
  for _, contender in ipairs(contenders) do
    local name = contender.call.name
    if contender.call.kind == 'signal' and not is_listening[name] then
      is_listening[name], names[#names + 1] = true, name
      Signals.listen(race, name)
    end
  end
  race.wait.signals = names[1] and names
  Records.save(race)
end

-- Goes on from the contender that it last found unfinished.
local function have_all_ended(race)
  local parent_id, needs, wait = Ids.parent(race.id), race.place.needs, race.wait
  for place = 1, #needs, 2 do
    for number = math.max(needs[place], wait.next_contender or 0), needs[place + 1] do
      if not States.FINISHED[Records.get(Ids.child(parent_id, number)).state] then
        wait.next_contender = number
        Records.save(race)
        return false
      end
    end
  end
  return true
end

-- Ends a race or a wait if it can. This is asked when it begins, and whenever a contender or a signal has come.
-- A wait for one child is a race of one, which is how a receive that is simply awaited takes its signal.
function Races.settle(race)
  if not (race.wait and race.wait.on == 'race') then return end
  local needs = race.place.needs
  local has_several = needs[1] ~= needs[#needs] -- These are ranges.
  if race.call.kind == 'wait' and has_several then
    if have_all_ended(race) then Endings.finish(race, 'COMPLETED') end
    return
  end
  local contenders = contenders_of(race)
  if not decide(race, contenders) and not race.wait.signals then listen(race, contenders) end
end

-- Hands the unread signals of a name to the races that listen for them.
function Races.offer(root_id, name)
  while Signals.oldest_unread(root_id, name) do
    local race_id = Signals.first_listener(root_id, name)
    if not race_id then return end
    local race = Records.get(race_id)
    if race then
      require('deliveries').end_if_doomed(race)
      Races.settle(race)
    end
    Signals.stop_listening(race_id, name)
  end
end

return Races
