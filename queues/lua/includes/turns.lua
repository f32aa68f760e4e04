-- Whose turn it is, where a claim has several queues with work, or a queue that has accounts. A participant is a
-- `queue` and those of Celery's lists, its `lanes`, that hold anything. So it is also a backlog (see backlogs.lua).
local Backlogs = require('backlogs')
local Lanes = require('lanes')
local Queues = require('queues')
local Sharing = require('sharing')
local SortedSets = require('sorted_sets')

local Turns = {}

-- How many tenants are promoted, and how many idle accounts are closed, before each claim.
local MOST_PROMOTED, MOST_CLOSED = 4, 2

local function untenanted_backlog(participant)
  local Accounts = require('accounts')
  local backlog = Accounts.backlog(participant.queue, '')
  for _, lane in ipairs(participant.lanes) do
    if not lane.is_in_backlog then table.insert(backlog.lanes, lane) end
    lane.is_in_backlog = true
  end
  return backlog
end

-- A queue also has accounts for a wide fan-out, a countdown or a promoted backlog. With no tenants, nobody is owed.
local function has_tenants(queue)
  if queue.has_tenants == nil then
    local Accounts = require('accounts')
    local any = SortedSets.first(Accounts.bases_key(queue))
      or SortedSets.first(Accounts.level_key(queue, Accounts.IDLE))
    queue.has_tenants = any ~= nil
  end
  return queue.has_tenants
end

local function offer_of_tenants(participant)
  local Accounts, queue = require('accounts'), participant.queue
  for _ = 1, MOST_PROMOTED do
    if not Accounts.promote_one(queue) then break end
  end
  participant.untenanted = untenanted_backlog(participant)
  Accounts.file(participant.untenanted)
  local base, level = participant.untenanted.base or math.huge, participant.untenanted.level or math.huge
  local _, tenants_base = SortedSets.first(Accounts.bases_key(queue))
  for number, priority in ipairs(tenants_base and queue.steps or {}) do
    if priority >= level then break end
    if SortedSets.first(Accounts.level_key(queue, Queues.list_name(queue, number))) then level = priority end
  end
  if level == math.huge then return nil end
  return { base = math.max(math.min(base, tenants_base or base), level), level = level, participant = participant }
end

-- What a participant has (see sharing.lua), or nil if it has nothing left.
function Turns.offer_of(participant)
  for _, lane in ipairs(participant.lanes) do
    local head = Lanes.head(lane)
    -- A cancelled job's message must not keep others from their turns.
    if head and head.job_id then require('withdrawal').drop_unwanted(lane) end
  end
  if participant.queue.has_accounts then return offer_of_tenants(participant) end
  local _, rank, base_number = Backlogs.best(participant)
  return rank and { base = participant.queue.steps[base_number], level = rank.level, participant = participant }
end

-- The backlog with the least lead among those of a queue that take part at a level.
local function least_served(participant, shared_level)
  local Accounts, queue, untenanted = require('accounts'), participant.queue, participant.untenanted
  local chosen, least_lead = nil, math.huge
  if untenanted.level and untenanted.level <= shared_level then
    chosen, least_lead = '', untenanted.account.service - Accounts.clock(queue, untenanted.account.level)
  end
  local levels = { Accounts.IDLE }
  for number = 1, Queues.lane_of(queue, shared_level) do
    local level = Queues.list_name(queue, number)
    local tenant, service = SortedSets.first(Accounts.level_key(queue, level))
    if tenant and service - Accounts.clock(queue, level) < least_lead then
      chosen, least_lead = tenant, service - Accounts.clock(queue, level)
    end
    levels[#levels + 1] = level
  end
  -- Their clocks catch up with it, so that a newcomer begins level with the least served.
  local clocks = Accounts.book(queue).summary.clocks
  for _, level in ipairs(levels) do
    clocks[level] = (clocks[level] or 0) + math.max(0, least_lead)
  end
  return Accounts.backlog(queue, chosen)
end

-- Returns the participant that goes next, and the backlog from which it gives. One that is alone may be empty.
function Turns.next(participants)
  local first = participants[1]
  if not (participants[2] or has_tenants(first.queue)) then return first, untenanted_backlog(first) end
  local offers = {}
  for _, participant in ipairs(participants) do
    offers[#offers + 1] = Turns.offer_of(participant)
  end
  local offer, shared_level = Sharing.choose(offers)
  if not offer then return nil end
  local participant = offer.participant
  return participant, participant.queue.has_accounts and least_served(participant, shared_level) or participant
end

-- Notes that a backlog has given a message from one of its lanes, and returns any Charge (see claims.py).
function Turns.charge(backlog, lane, credit)
  local Accounts, account = require('accounts'), backlog.account
  account.credit, account.last_was_wide = credit, lane.kind == require('strands').WIDE or nil
  if not has_tenants(backlog.queue) then return nil end
  for _ = 1, MOST_CLOSED do
    if not Accounts.close_one_idle(backlog.queue) then break end
  end
  return { tenant = backlog.tenant, estimate = Accounts.charge(backlog) }
end

return Turns
