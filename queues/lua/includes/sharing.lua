-- Who goes next when several participants have work, as a worker's queues do. Aging lets a participant take part, and
-- never shuts another out: otherwise an old backlog would outrank everyone's fresh work.
local Sharing = {}

-- The least that one piece of work costs its tenant: a millisecond in a queue, and in a line a token or a call too.
Sharing.LEAST_COST = 1

local WEIGHT_OF_LATEST = 0.2

-- A moving mean of costs, after `count` more pieces of work that each cost `latest`. It is nil before the first.
function Sharing.updated_mean(mean, latest, count)
  local kept = (1 - WEIGHT_OF_LATEST) ^ count
  return kept * (mean or latest) + (1 - kept) * latest
end

-- `offers` has one for each participant that has work, with the one that is owed the most first. Its `base` is the
-- best priority that any of its messages was sent with, and its `level` the best that any has after aging.
-- Returns the first that takes part at the best base of them all, and that base.
function Sharing.choose(offers)
  local shared_level = math.huge
  for _, offer in ipairs(offers) do
    shared_level = math.min(shared_level, offer.base)
  end
  for _, offer in ipairs(offers) do
    if offer.level <= shared_level then return offer, shared_level end
  end
end

-- Puts a participant that has just been served behind all the others.
function Sharing.send_to_back(participants, served)
  for place, participant in ipairs(participants) do
    if participant == served then return table.insert(participants, table.remove(participants, place)) end
  end
end

return Sharing
