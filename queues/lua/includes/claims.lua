-- Takes the best messages of some queues, and leases them. `order` is a ClaimOrder (see claims.py).
local Answers = require('answers')
local Backlogs = require('backlogs')
local Clock = require('clock')
local Faults = require('faults')
local Keys = require('keys')
local Lanes = require('lanes')
local Leases = require('leases')
local Messages = require('messages')
local Queues = require('queues')
local Reply = require('reply')
local Stats = require('stats')
local Store = require('store')
local Timers = require('timers')

local Claims = {}

-- How many unwanted messages one script passes over. One that it has to set aside counts for many.
local MOST_PASSED_OVER, COST_OF_SETTING_ASIDE = 200, 20

-- How often a suspect is looked at again while its tenant is paused, in milliseconds.
local PAUSED_SUSPECT_DELAY = 5000

-- A script stops claiming once its messages have so many bytes.
local LARGE_REPLY = 1000000

-- How much work one tenant may give in a row. With the timesheet's threshold, it bounds how far shares can be out.
local TENANT_BATCH_MS = 5

local claims, claimed_bytes, passed_over, met_a_job = {}, 0, 0, false

local any_revocations = nil

local function is_revoked(message)
  if any_revocations == nil then any_revocations = Store.any_exists(Keys.REVOKED) end
  if not any_revocations then return nil end
  local task_id = Messages.task_id(message)
  return task_id and Store.read('ZSCORE', Keys.REVOKED, task_id) and true or nil
end

-- A claim as its worker gets it (see claims.py).
local function describe(token, message, job)
  local claim = { token = token, queue = message.queue, deaths = message.deaths, returns = message.returns }
  if job then
    require('handout').add_job(claim, job)
  else
    claim.envelope, claim.revoked = Reply.text(Messages.envelope(message)), is_revoked(message)
  end
  return claim
end

-- Stands in for the claim of a run that needed no worker to launch its tasks (see known_launches.lua).
local LAUNCHED = {}

local function begin_job(message, token, order)
  local Deliveries = require('deliveries')
  local job = Deliveries.job_to_run(message)
  if not job then return nil end
  local is_new_run = job.call.kind == 'run' and not job.history.started and not job.journal.epoch
  Deliveries.begin(job, message, token, order.worker)
  if is_new_run and order.broker_may_launch then
    local launch = require('known_launches').commit_for(job, order.consumer_id)
    if launch and require('commits').apply_all({ launch }) then return LAUNCHED end
    job.lease.should_save_launch = true
  end
  return describe(token, message, job)
end

local function set_aside(fault, message)
  passed_over = passed_over + COST_OF_SETTING_ASIDE
  if fault == Faults.POSTPONED then return require('delayed').hold(message, Faults.POSTPONEMENT) end
  local DeadLetters = require('dead_letters')
  DeadLetters.add_message(message, DeadLetters.set_aside_reason(fault))
end

-- Returns the claim, or LAUNCHED, or nil if the message was no longer wanted.
local function lease(order, message)
  local token = order.token_prefix .. (#claims + 1)
  local claim
  if message.job_id then
    met_a_job = true
    claim = Faults.guard('the message of ' .. message.job_id, begin_job, set_aside, message, token, order)
  else
    claim = describe(token, message)
  end
  if not claim or claim == LAUNCHED then
    passed_over = passed_over + 1
    return claim
  end
  claims[#claims + 1], claimed_bytes = claim, claimed_bytes + #message.rest
  Leases.grant(token, Messages.pack(message), Clock.now + order.lease)
  return claim
end

-- Takes from a list of packed messages until the script has `most` claims. Returns whether any are left.
local function take_from_side_list(order, key, most)
  local Lists = require('lists')
  while #claims < most and passed_over < MOST_PASSED_OVER and not Lists.is_empty(key) do
    local packed = Lists.take(key)
    local message = Faults.guard('a message in ' .. key .. ': ' .. packed:sub(1, 200), function()
      return Messages.unpack(packed)
    end, function(fault)
      passed_over = passed_over + COST_OF_SETTING_ASIDE
      local DeadLetters = require('dead_letters')
      DeadLetters.add({ reason = DeadLetters.set_aside_reason(fault), message = packed })
    end)
    if message and message.tenant and require('pauses').of_tenant(message.queue, message.tenant) then
      require('delayed').hold(message, PAUSED_SUSPECT_DELAY)
    elseif message then
      lease(order, message)
    end
  end
  return not Lists.is_empty(key)
end

-- Serves what waits apart, and makes the queue a participant (see turns.lua) if it may have more. Returns whether
-- gathers are left.
local function open_queue(order, queue, participants)
  local suspects, gathers = Keys.of_queue('suspects', queue.name), Keys.of_queue('gathers', queue.name)
  local accounts, gathers_left = Keys.of_queue('accounts', queue.name), false
  if queue.was_sent_apart or not queue.is_stored_empty and Store.any_exists(suspects, gathers, accounts) then
    queue.has_accounts = queue.has_accounts or Store.any_exists(accounts)
    if Store.any_exists(suspects, gathers) or queue.was_sent_apart then
      if order.may_take_suspect and order.free > 0 then take_from_side_list(order, suspects, 1) end
      gathers_left = take_from_side_list(order, gathers, order.most)
    end
  end
  local lanes = Lanes.holding(queue)
  if lanes[1] or queue.has_accounts then participants[#participants + 1] = { queue = queue, lanes = lanes } end
  return gathers_left
end

-- Returns the participant that goes next and its backlog; and from that, the lane whose head goes next, the rank of
-- that message, and the credit that is left (see backlogs.lua).
local function next_lane(participants)
  local participant, backlog = participants[1], participants[1]
  if participants[2] or participant.queue.has_accounts then
    participant, backlog = require('turns').next(participants)
  end
  if not participant then return nil end
  if backlog.account then return participant, backlog, Backlogs.choose(backlog) end
  local lane, rank, base_number = Backlogs.best(backlog)
  if not lane then return nil end
  if lane.number == base_number or lane.queue.share == 1 then return participant, backlog, lane, rank end
  -- A promoted message would pass one of a better base, and it takes an account to keep that to its share.
  lane.queue.has_accounts = true
  return next_lane(participants)
end

local function count_claim(queue, rank)
  Stats.add(queue.name, 'claims:' .. rank.priority, 1)
  Stats.add(queue.name, 'waited:' .. rank.priority, math.max(0, Clock.now - rank.since))
  if rank.level < rank.priority then Stats.add(queue.name, 'promotions', 1) end
end

-- Puts the first tasks of a run that has just been launched where this script can claim them.
local function take_in_launch(participant)
  local queue = participant.queue
  -- This script goes on claiming, and decides at its end whether another worker must be woken.
  local was_waking = Lanes.is_waking(queue.name)
  require('chore_work').run()
  require('outbox').empty_into_lanes()
  participant.lanes = Lanes.holding(queue)
  Lanes.set_waking(queue.name, was_waking)
end

-- Leases the head of a lane. Returns whether that made a claim.
local function take_head(order, participant, backlog, lane, rank, credit)
  local message = Backlogs.take(lane)
  local is_of_format_1 = message.serial == 0
  local claim = lease(order, message)
  if not lane.kind and (not claim or is_of_format_1) then require('withdrawal').remove_tombstone(lane, message) end
  if not claim then return false end
  count_claim(lane.queue, rank)
  if claim == LAUNCHED then
    take_in_launch(participant)
    return false
  end
  if backlog.account then claim.charge = require('turns').charge(backlog, lane, credit) end
  return true
end

local function may_take_more(order)
  return #claims < order.most and claimed_bytes < LARGE_REPLY and passed_over < MOST_PASSED_OVER
end

-- To choose a tenant costs more than a very short task does. So the one that has just given a message also gives the
-- next few that are only being prefetched, as far as they fit in one batch.
local function prefetch_from_same_tenant(order, participant, backlog, level)
  local batch_size = math.floor(TENANT_BATCH_MS / claims[#claims].charge.estimate)
  for _ = 1, batch_size - 1 do
    if #claims < order.free or not may_take_more(order) then return end
    local lane, rank, credit = Backlogs.choose(backlog)
    if not lane or rank.level > level or not take_head(order, participant, backlog, lane, rank, credit) then return end
  end
end

local function take_from_lanes(order, participants)
  local first_level, first_queue = nil, nil
  while may_take_more(order) do
    local participant, backlog, lane, rank, credit = next_lane(participants)
    if not participant then return end
    if not lane and backlog.tenant == '' then return end -- Only work with no tenant was left, and it has run out.
    -- A prefetched message cannot be overtaken, so none is prefetched that ranks below the first.
    local ranks_lower = lane
      and first_level
      and (rank.level > first_level or order.in_order and lane.queue ~= first_queue)
    if ranks_lower and #claims >= order.free then return end
    if not lane then
      passed_over = passed_over + COST_OF_SETTING_ASIDE -- Its account was out of date.
    elseif take_head(order, participant, backlog, lane, rank, credit) then
      first_level, first_queue = first_level or rank.level, first_queue or lane.queue
      if participants[2] and not order.in_order then require('sharing').send_to_back(participants, participant) end
      if not participants[2] and claims[#claims].charge then
        prefetch_from_same_tenant(order, participant, backlog, math.min(rank.level, first_level))
      end
    end
    -- Work with no tenant is filed whenever its queue makes an offer, which it also does after the last claim.
    if backlog.account and backlog.tenant ~= '' then require('accounts').file(backlog) end
  end
end

local function has_more(participant)
  if participant.queue.has_accounts then return require('turns').offer_of(participant) ~= nil end
  for _, lane in ipairs(participant.lanes) do
    if Lanes.head(lane) then return true end
  end
  return false
end

-- An order that comes again after a lost reply gets the same answer, less what has lapsed since.
local function repeat_answer(order, tokens)
  local Holders = require('holders')
  for _, token in ipairs(tokens) do
    Faults.guard('the lease ' .. token, function()
      local message = Holders.message(token)
      local job = message and message.job_id and Holders.job(message.job_id, token)
      if not message or message.job_id and not job then return end
      claims[#claims + 1] = describe(token, message, job)
      Leases.grant(token, Messages.pack(message), Clock.now + order.lease)
    end)
  end
end

-- The module is not built unless something is paused, since every claim asks.
local function is_paused(queue_name)
  return Store.any_exists(Keys.PAUSES) and require('pauses').of_queue(queue_name)
end

-- A queue that has emptied meanwhile has no accounts, and nobody is owed anything there.
local function correct_accounts(queue, corrections)
  for _, correction in ipairs(corrections) do
    if correction.queue == queue.name then
      queue.has_accounts = queue.has_accounts or Store.any_exists(Keys.of_queue('accounts', queue.name))
      if queue.has_accounts then require('accounts').correct(queue, correction) end
    end
  end
end

local function take_new(order)
  local queues, participants, more = Queues.get_all(order.queues), {}, false
  Lanes.find_empty(queues)
  if Lanes.any_waking() then require('outbox').empty_into_lanes() end
  for _, queue in ipairs(queues) do
    if not queue.fault and (Lanes.is_waking(queue.name) or not queue.is_stored_empty) then
      if order.corrections then correct_accounts(queue, order.corrections) end
      local gathers_left = not is_paused(queue.name) and open_queue(order, queue, participants)
      Lanes.set_waking(queue.name, gathers_left)
      more = more or gathers_left
    end
  end
  if participants[1] then take_from_lanes(order, participants) end
  if met_a_job and require('chores').current() then require('chore_work').run() end
  for _, participant in ipairs(participants) do
    if has_more(participant) then
      Lanes.set_waking(participant.queue.name, true)
      more = true
    end
  end
  return more
end

-- Returns the claims, and whether more messages wait. It first does a piece of any background work that is due.
function Claims.take(order)
  local work_in = Timers.next_work_in()
  if work_in == 0 then
    require('background').advance()
  elseif work_in then
    Reply.work_due_in(work_in)
  end

  local earlier_tokens, last_serial = Answers.recall(order)
  if last_serial and last_serial > order.serial then return nil, false end
  if earlier_tokens[1] then repeat_answer(order, earlier_tokens) end
  if claims[1] then return claims, true end
  if last_serial == order.serial then order.corrections = nil end -- They were made when it first came.

  -- The time keeps the tokens of an order that is served anew apart from those that lapsed.
  order.token_prefix = order.consumer_id .. '.' .. order.serial .. '.' .. Clock.now % 1000000 .. '.'
  local more = take_new(order)
  if claims[1] or order.corrections then Answers.remember(order, order.token_prefix, #claims) end
  return claims[1] and claims, more
end

return Claims
