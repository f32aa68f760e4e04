-- A doer begins a new life when it restarts, or is retried after it was undone. Its children's numbers go on from
-- where they were, so no id, and no idempotency key, is ever used in two lives.
local Chores = require('chores')
local Clock = require('clock')
local Dispatch = require('dispatch')
local Records = require('records')

local Lives = {}

-- Of the jobs that a retry has replaced under one id, so many are kept.
local MOST_SUPERSEDED = 20
local EVENTS_KEPT = 100

local function begin_next_life(job, longest)
  local life, journal = job.life, job.journal
  life.number, life.start = (life.number or 0) + 1, longest or 0
  life.is_undone, life.winds_down, life.last_with_undo, life.patches = nil, nil, nil, nil
  job.journal = { length = life.start, longest = longest, epoch = journal.epoch, restarted_at = Clock.now }
end

local function put_back_signals_after(life, last_kept)
  if not life.signals_taken then return end
  local earlier = life.putting_back and life.putting_back.last_kept or last_kept
  life.putting_back = { last_kept = math.min(earlier, last_kept), next_signal = life.signals_taken[2] }
end

-- A job's journal has just been cut back for another attempt.
function Lives.note_rewind(job, discards_completed)
  local life = job.life
  job.journal.length = math.max(job.journal.length, life.start or 0)
  if life.is_undone then
    put_back_signals_after(life, life.start or 0)
    begin_next_life(job, job.journal.longest)
  elseif discards_completed then
    put_back_signals_after(life, job.journal.length)
  end
end

-- The same call is made again from its top. What was undone or restarted must not lend it its keys.
function Lives.start_over(child, earlier)
  local life = earlier.life
  child.life, life.restarts = life, nil
  life.winds_down, life.last_with_undo, life.patches = nil, nil, nil
  put_back_signals_after(life, life.start or 0)
  if life.is_undone or life.number then begin_next_life(child, earlier.journal.longest) end
end

local function superseded_id(id, version)
  return id .. '@' .. version
end

-- Another call is about to take the id of one that ran. Its record is kept, for `record()` to show.
function Lives.supersede(child, earlier)
  local version = (earlier.history.superseded or 0) + 1
  child.history.superseded = version
  Records.write(superseded_id(child.id, version), 'job', cjson.encode(earlier))
  if version > MOST_SUPERSEDED then Records.write(superseded_id(child.id, version - MOST_SUPERSEDED), 'job', nil) end
end

function Lives.erase_superseded(job)
  local latest = job.history.superseded or 0
  for version = math.max(latest - MOST_SUPERSEDED, 0) + 1, latest do
    Records.write(superseded_id(job.id, version), 'job', nil)
  end
end

-- Begins a doer again, on the input in its field "next". Chores erase the life that it leaves.
function Lives.restart(job)
  job.life = job.life or {}
  local life, signals_taken = job.life, job.life.signals_taken
  job.journal.epoch = (job.journal.epoch or 0) + 1
  begin_next_life(job, job.journal.longest)
  life.restarts, life.forgotten, life.signals_taken = (life.restarts or 0) + 1, life.start, nil
  life.has_failed_undo = nil
  job.history.attempts, job.progress, job.repeats = 0, nil, nil
  job.call.need, job.history.in_line_since = nil, nil
  Records.write(job.id, 'in', Records.read(job.id, 'next'))
  Records.write(job.id, 'next', nil)
  local event = require('events').add(job, 'restarted', { restarts = life.restarts })
  life.last_event_to_erase = math.max(event - EVENTS_KEPT, 0)
  Dispatch.enqueue(job, { starts_attempt = true })

  if signals_taken then Chores.add_lasting('erase_signal', job, signals_taken) end
  Chores.add_lasting('erase', job, { 1, 1 })
end

return Lives
