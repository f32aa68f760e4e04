-- How many messages are ahead of a job's, and what serves its queue.
-- Arguments: job_id.
local Arguments = require('arguments')
local Clock = require('clock')
local Keys = require('keys')
local Lanes = require('lanes')
local Lookup = require('lookup')
local Messages = require('messages')
local Pauses = require('pauses')
local Presence = require('presence')
local Queues = require('queues')
local Stats = require('stats')
local Store = require('store')
local Strands = require('strands')

local STAMP_SEARCH = 100

-- Stamps run ahead of the clock by one for each message of the same millisecond, and never by this many.
local LONGEST_RUN_OF_STAMPS = 1e9

-- A stock producer's message is as old as the next one behind it that has a stamp. `place` counts from the head.
local function stamp_at(lane, place, stamp_ahead)
  local stamp = Messages.stamp_of(Store.read('LINDEX', lane.key, -1 - place))
  if stamp then return stamp end
  local behind = Store.read('LRANGE', lane.key, -1 - place - STAMP_SEARCH, -1 - place)
  for at = #behind, 1, -1 do
    stamp = stamp or Messages.stamp_of(behind[at])
  end
  local is_unseen = #behind <= STAMP_SEARCH
  return stamp or is_unseen and Clock.now * 1000 + 999 or Lanes.first_sighting_after(lane, stamp_ahead or 0)
end

-- A lane is in order of age, so those that are ahead are a run from its head.
local function count_ahead(lane, rank)
  local ahead, not_ahead, newest_ahead = 0, Store.read('LLEN', lane.key), nil
  while ahead < not_ahead do
    local middle = math.floor((ahead + not_ahead) / 2)
    local stamp = stamp_at(lane, middle, newest_ahead)
    if Queues.goes_before(Queues.rank(lane.queue, lane.number, stamp), rank) then
      ahead, newest_ahead = middle + 1, stamp
    else
      not_ahead = middle
    end
  end
  return newest_ahead and ahead - Store.read('ZCOUNT', Lanes.tombstones_key(lane), '-inf', newest_ahead) or 0
end

-- The same for a strand that is in order of age. The stamp that divides it is found without Redis.
local function count_ahead_in_strand(strand, rank)
  local ahead, not_ahead = 0, math.max(Clock.now * 1000, rank.stamp) + LONGEST_RUN_OF_STAMPS
  while ahead < not_ahead do
    local middle = ahead + math.floor((not_ahead - ahead) / 2)
    if Queues.goes_before(Queues.rank(strand.queue, strand.number, middle), rank) then
      ahead = middle + 1
    else
      not_ahead = middle
    end
  end
  return Strands.count(strand, string.format('%016.0f', ahead))
end

-- How many of a tenant's messages of one lane outrank a job's. Also returns how many of a wide fan-out's would, but
-- take turns with the others of that lane.
local function count_ahead_in_lane(job, queue, number, rank)
  local tenant, in_strand = job.call.tenant or '', job.message.in_strand
  local is_own_lane = number == Queues.lane_of(queue, job.call.priority)
  local due, wide = Strands.open(queue, number, tenant, Strands.DUE), Strands.open(queue, number, tenant, Strands.WIDE)
  local ahead = tenant == '' and count_ahead(Lanes.open(queue, number), rank)
    or count_ahead_in_strand(Strands.open(queue, number, tenant, Strands.MAIN), rank)
  ahead = ahead + (is_own_lane and Strands.count(due) or count_ahead_in_strand(due, rank))
  if is_own_lane and in_strand and in_strand:sub(1, 1) == Strands.WIDE then
    return ahead + Strands.count(wide, in_strand:sub(2) .. job.id), 0
  end
  local wide_head = Strands.head(wide)
  local wide_goes_first = wide_head and Queues.goes_before(Queues.rank(queue, number, wide_head.stamp), rank)
  local wide_ahead = wide_goes_first and Strands.count(wide) or 0
  if is_own_lane then return ahead, wide_ahead end
  return ahead + wide_ahead, 0
end

local function count_in_lane(queue, number, tenant)
  local lane, count = Lanes.open(queue, number), 0
  if tenant == '' then count = Lanes.depth(lane) - Store.read('ZCARD', Strands.key(queue, lane.list)) end
  for _, kind in ipairs({ Strands.MAIN, Strands.DUE, Strands.WIDE }) do
    count = count + Strands.count(Strands.open(queue, number, tenant, kind))
  end
  return count
end

-- Promoted messages pass those of the most urgent lane only at the queue's share of the claims (see backlogs.lua).
-- `ahead` has, by lane, how many outrank the job's, and `position` is their sum.
local function allow_for_share(job, queue, ahead, position)
  local own_number, urgent_for_each_promoted = Queues.lane_of(queue, job.call.priority), 1 / queue.share - 1
  for number = 1, own_number - 1 do
    local urgent = count_in_lane(queue, number, job.call.tenant or '')
    if urgent > 0 then
      local promoted = position - ahead[number] + 1
      return position + math.min(urgent - ahead[number], math.floor(promoted * urgent_for_each_promoted))
    end
  end
  local urgent = ahead[own_number]
  return math.min(position, urgent + math.floor(urgent / urgent_for_each_promoted))
end

-- How many of its own tenant's messages are ahead.
local function position_of(job, queue)
  local rank = Queues.rank(queue, Queues.lane_of(queue, job.call.priority), tonumber(job.message.stamp))
  local ahead, position, wide_beside = {}, 0, 0
  for number = 1, #queue.steps do
    local in_lane, wide = count_ahead_in_lane(job, queue, number, rank)
    ahead[number], position, wide_beside = in_lane, position + in_lane, wide_beside + wide
  end
  if queue.share < 1 then position = allow_for_share(job, queue, ahead, position) end
  return math.max(0, position + math.min(wide_beside, position + 1))
end

-- Each other tenant that has work is taken to get as many turns as this one, for as long as there are messages.
local function add_sharing(reply, job, queue)
  local tenant, depth, in_strands = job.call.tenant, 0, 0
  local sharers = Store.read('ZCARD', Keys.of_queue('bases', queue.name))
  if sharers == 0 then return end
  for number = 1, #queue.steps do
    local lane = Lanes.open(queue, number)
    depth, in_strands = depth + Lanes.depth(lane), in_strands + Store.read('ZCARD', Strands.key(queue, lane.list))
  end
  local untenanted = depth - in_strands + Strands.count_for(queue, '')
  reply.backlog = tenant and Strands.count_for(queue, tenant) or untenanted
  local others = sharers - 1 + (untenanted > 0 and 1 or 0)
  reply.ahead_in_all = reply.position + math.max(0, math.min(depth - reply.backlog, others * (reply.position + 1)))
end

local job = Lookup.job(Arguments.job_id)
if not (job and job.message) then return nil end
local queue = Queues.get(job.call.queue)
local reply = {
  queue = queue.name,
  position = 0,
  slots = Presence.slots_of(Presence.workers_of(queue.name)),
  service_time = Stats.mean_service_time(queue.name),
  queue_fault = queue.fault,
  paused = Pauses.of_queue(queue.name) and 'queue' or Pauses.of_tenant(queue.name, job.call.tenant) and 'tenant' or nil,
}
if job.message.stamp and not queue.fault then
  reply.position = position_of(job, queue)
  add_sharing(reply, job, queue)
end
return reply
