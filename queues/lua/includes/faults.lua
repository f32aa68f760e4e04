-- Keeps a bad record or key from harming any other work. This is the one module whose state outlives a
-- script's starting over.
local Faults = {}

-- The reason for work that is sound, but must wait for a worker of an earlier release.
Faults.POSTPONED = 'POSTPONED'

-- In milliseconds: how soon such work is tried again, and how soon work is that a spoiled key holds up.
Faults.POSTPONEMENT, Faults.SPOILED_KEY_PAUSE = 250, 1000

local reasons = {} -- by subject
local reports = nil
local current_subject = nil

-- Does one piece of work. If it has raised an error earlier in this call, `set_aside` gets the reason instead.
-- Any further arguments are passed to either.
function Faults.guard(subject, work, set_aside, ...)
  local reason = reasons[subject]
  if reason then return set_aside and set_aside(reason, ...) end
  local outer_subject = current_subject
  current_subject = subject
  local result = work(...)
  current_subject = outer_subject
  return result
end

-- Raises an error that is not the fault of the work in hand. With no subject, the whole script fails.
function Faults.blame(subject, reason)
  current_subject = subject
  error(reason, 0)
end

-- Tells the caller of something wrong, for its log.
function Faults.report(subject, reason)
  reports = reports or {}
  reports[#reports + 1] = { subject = subject, reason = reason }
end

function Faults.reports()
  return reports
end

-- Notes an error that ended the script. Returns whether starting over can get round it.
function Faults.record(reason)
  local subject = current_subject
  current_subject = nil
  if not subject or reasons[subject] then return false end
  reasons[subject] = reason
  if reason ~= Faults.POSTPONED then Faults.report(subject, reason) end
  return true
end

return Faults
