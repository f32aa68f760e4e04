-- How many messages are ahead of a job's, and what serves its queue. args: id.
local job = Records.get(args.id)
if not (job and job.state == 'QUEUED') then return end

-- A stock producer's message is as old as the next one behind it that has a stamp.
local function stamp_at(list, place, newest)
  local stamp = Messages.head(call('LINDEX', PREFIX .. list, -1 - place))
  local behind = stamp and NONE or call('LRANGE', PREFIX .. list, -101 - place, -1 - place)
  for at = #behind, 1, -1 do stamp = stamp or Messages.head(behind[at]) end
  return stamp or #behind <= 100 and now * 1000 + 999 or Lanes.sighting(list, newest or 0)
end

local queue, position, slots = Lanes.queue(job.queue), 0, 0
if job.stamp then
  local mine = Lanes.rank(queue, Lanes.of(queue, job.priority), tonumber(job.stamp))
  for lane, list in ipairs(queue.lists) do
    -- Each list is ordered by age, so those ahead are a run from its head.
    local ahead, behind, newest = 0, call('LLEN', PREFIX .. list), nil
    while ahead < behind do
      local middle = floor((ahead + behind) / 2)
      local stamp = stamp_at(list, middle, newest)
      if Lanes.before(Lanes.rank(queue, lane, stamp), mine) then
        ahead, newest = middle + 1, stamp
      else
        behind = middle
      end
    end
    if newest then position = position + ahead - call('ZCOUNT', NS .. 'tombstones:' .. list, '-inf', newest) end
  end
end
for _, worker in ipairs(call('ZRANGEBYSCORE', NS .. 'serving:' .. job.queue, now, '+inf')) do
  slots = slots + worker:match('^%d+')
end
local service = tonumber(call('HGET', NS .. 'stats:' .. job.queue, 'service'))
return {queue = job.queue, position = max(0, position), slots = slots, service = service}
