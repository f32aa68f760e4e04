-- The state of queues and of rate limits. args: queues (by default, all that are known).
local function pairs_of(key)
  local flat, found = call('HGETALL', key), {}
  for place = 1, #flat, 2 do found[flat[place]] = flat[place + 1] end
  return found
end

local queues, limits = {}, {}
for _, name in ipairs(args.queues or call('ZRANGEBYSCORE', NS .. 'queue-names', 0, 0)) do
  local queue, lanes, jobs = Lanes.queue(name), {}, {}
  for lane, list in ipairs(queue.lists) do
    local stamp = Lanes.stamp_at(list, -1)
    lanes[lane] = {priority = queue.steps[lane], depth = Lanes.waiting(queue, lane),
      oldest = stamp and max(0, now - floor(stamp / 1000))}
  end
  for _, state in ipairs({'QUEUED', 'RUNNING', 'WAITING', 'COMPLETED', 'FAILED', 'REJECTED', 'CANCELLED'}) do
    local since = FINISHED[state] and queue.keep > 0 and now - queue.keep or '-inf'
    jobs[state] = call('ZCOUNT', NS .. 'jobs:' .. name .. ':' .. state, since, '+inf')
  end
  queues[#queues + 1] = {
    name = name, lanes = lanes, jobs = jobs, stats = pairs_of(NS .. 'stats:' .. name),
    interval = queue.interval, ceiling = queue.ceiling, capacity = queue.capacity,
    suspects = call('LLEN', NS .. 'suspects:' .. name),
    workers = call('ZRANGEBYSCORE', NS .. 'serving:' .. name, now, '+inf'),
  }
end
for key, text in pairs(pairs_of(NS .. 'limits')) do
  local found = decode(text)
  limits[#limits + 1] = {key = key, limit = found.limit, in_flight = found.busy, waiting = Limits.waiting(key),
    paused = max(0, (found.paused or 0) - now)}
end
return {queues = queues, limits = limits, reviews = call('ZCARD', NS .. 'reviews'), dead = call('ZCARD', NS .. 'dead')}
