-- Keys: stats:<queue>. Counters for metrics, and the service time behind estimates.
local sums = {}

function Stats.add(queue, field, amount)
  if amount == 0 then return end
  sums[queue] = sums[queue] or {}
  sums[queue][field] = (sums[queue][field] or 0) + amount
end

function Stats.service(queue, busy)
  local key = NS .. 'stats:' .. queue
  local mean = tonumber(call('HGET', key, 'service')) or busy
  call('HSET', key, 'service', 0.9 * mean + 0.1 * busy)
end

function Stats.flush()
  for queue, fields in pairs(sums) do
    for field, amount in pairs(fields) do call('HINCRBY', NS .. 'stats:' .. queue, field, amount) end
  end
end
