-- Whose turn it is in the line of a limit, by the rule that tenants share a queue by (see accounts.lua). A line is
-- shared from when a tenant first stands in it until it is empty. Work with no tenant has the empty name.
--
-- A tenant's service is what its permits have cost, divided by its weight. It is the tenant's score in the sorted set
-- of its best level after aging, or in that of the idle. Each of those has a clock, in the limit's state, which runs
-- only while it takes part. How far a tenant is ahead of the clock is its lead, and the least lead goes next.
local Clock = require('clock')
local Keys = require('keys')
local LimitStates = require('limits/limit_states')
local Sharing = require('sharing')
local SortedSets = require('sorted_sets')
local Store = require('store')
local Tenants = require('tenants')
local Timers = require('timers')

local LineTurns = {}

local IDLE = Timers.LOWEST_LEVEL + 1

-- The base of a tenant that has calls in the line, but takes no part for now.
local STANDING_ASIDE = IDLE

-- How many idle tenants are forgotten for each permit, which is more than can have become idle.
local MOST_FORGOTTEN = 2

local changed = {} -- by the limit's key

local function level_key(key, level)
  return Keys.of('line-turns', key .. ':' .. level)
end

local function promotions_key(key)
  return Keys.of('line-promotions', key)
end

local function clock_of(key, level)
  local turns = LimitStates.get(key).turns
  return turns and turns.clocks[level + 1] or 0
end

local function turns_of(key)
  local state = LimitStates.get(key)
  state.turns = state.turns or { clocks = { 0, 0, 0, 0, 0 } }
  return state.turns
end

-- A tenant's level and service, if it is known here.
local function standing_of(key, tenant)
  for level = 0, IDLE do
    local service = SortedSets.score(level_key(key, level), tenant)
    if service then return level, service end
  end
end

-- Notes what a tenant has in a line: its best `base` level, its best `level` after aging, and the time of its next
-- `promotion`. One that has nothing is idle. A lead goes with it from level to level, but credit does not.
function LineTurns.file(key, tenant, backlog)
  local level, former_level, service = backlog.level or IDLE, standing_of(key, tenant)
  if level ~= former_level then
    local lead = former_level and math.max(0, service - clock_of(key, former_level)) or 0
    if former_level then SortedSets.remove(level_key(key, former_level), tenant) end
    SortedSets.add(level_key(key, level), tenant, clock_of(key, level) + lead)
  end
  SortedSets.put(LimitStates.tenants_key(key), tenant, backlog.base)
  SortedSets.put(promotions_key(key), tenant, backlog.promotion)
  changed[key] = true
end

-- Takes a tenant out of the turns until it is next filed, which is at a given time at the latest.
function LineTurns.stand_aside(key, tenant, until_time)
  local promotion = math.min(SortedSets.score(promotions_key(key), tenant) or until_time, until_time)
  LineTurns.file(key, tenant, { base = STANDING_ASIDE, promotion = promotion })
end

-- The tenant whose promotion has been due the longest, if any is.
function LineTurns.due_for_promotion(key)
  local tenant, due_at = SortedSets.first(promotions_key(key))
  return tenant and due_at <= Clock.now and tenant or nil
end

-- The tenant that goes next, its lead, and the level at which tenants take part. Gives nil if none takes part.
function LineTurns.next(key)
  local chosen, shared_level = SortedSets.first(LimitStates.tenants_key(key))
  if not chosen or shared_level == STANDING_ASIDE then return nil end
  local least_lead = nil
  for level = 0, math.min(shared_level, Timers.LOWEST_LEVEL) do
    local tenant, service = SortedSets.first(level_key(key, level))
    local lead = tenant and service - clock_of(key, level)
    if lead and lead < (least_lead or math.huge) then
      chosen, least_lead = tenant, lead
    end
  end
  return chosen, least_lead or 0, shared_level
end

-- The clocks catch up with the least served, so that a newcomer begins level with that one.
local function advance_clocks(key)
  local _, least_lead, shared_level = LineTurns.next(key)
  if not least_lead then return end
  local clocks = turns_of(key).clocks
  for level = 0, IDLE do
    if level <= shared_level or level == IDLE then clocks[level + 1] = clocks[level + 1] + math.max(0, least_lead) end
  end
  for _ = 1, MOST_FORGOTTEN do
    local tenant, service = SortedSets.first(level_key(key, IDLE))
    if not tenant or service > clock_of(key, IDLE) then break end
    SortedSets.remove(level_key(key, IDLE), tenant)
  end
end

local function add_service(key, tenant, cost)
  local level, service = standing_of(key, tenant)
  if not level or level == IDLE then
    level, service = IDLE, math.max(service or 0, clock_of(key, IDLE))
  end
  SortedSets.add(level_key(key, level), tenant, service + cost / Tenants.weight(tenant))
  changed[key] = true
end

-- Charges a tenant what its `share` of a limit is expected to cost, and notes that in the share. The cost is tokens if
-- the limit counts those, one call if it counts requests, and otherwise the time for which the permit is held.
function LineTurns.charge(limit, share, tenant)
  advance_clocks(limit.key)
  local is_timed = not (limit.tokens or limit.requests)
  local estimate = math.max(Sharing.LEAST_COST, share.tokens or is_timed and turns_of(limit.key).mean_hold or 0)
  add_service(limit.key, tenant, estimate)
  share.turn = { tenant = tenant, estimate = estimate, since = is_timed and Clock.now or nil }
end

-- Puts what a share really cost in the place of its estimate. `tokens` is what was used, if that is known.
function LineTurns.correct(share, tokens)
  local turn = share.turn
  local cost = turn.since and Clock.now - turn.since or share.tokens and tokens
  if not cost then return end
  cost = math.max(Sharing.LEAST_COST, cost)
  add_service(share.key, turn.tenant, cost - turn.estimate)
  if not turn.since then return end
  local turns = turns_of(share.key)
  turns.mean_hold = Sharing.updated_mean(turns.mean_hold, cost, 1)
end

-- Once nothing waits in a line, nobody is owed anything there.
local emptied = {}

Store.after_deciding(function()
  for key in pairs(changed) do
    if not LimitStates.is_shared(key) then
      emptied[#emptied + 1], LimitStates.get(key).turns = key, nil
    end
  end
end)

Store.before_writing(function()
  for _, key in ipairs(emptied) do
    local keys = { promotions_key(key) }
    for level = 0, IDLE do
      keys[#keys + 1] = level_key(key, level)
    end
    Store.write('UNLINK', unpack(keys))
  end
end)

return LineTurns
