-- Removes every trace of a finished run that had a queue to itself. args: queue.
local queue = args.queue
for state in pairs(FINISHED) do
  local index = NS .. 'jobs:' .. queue .. ':' .. state
  for _, id in ipairs(call('ZRANGEBYSCORE', index, '-inf', '+inf')) do call('DEL', NS .. 'run:' .. id) end
  call('DEL', index)
end
for _, list in ipairs(Lanes.queue(queue).lists) do call('DEL', PREFIX .. list, NS .. 'tombstones:' .. list) end
call('DEL', NS .. 'stats:' .. queue, NS .. 'wake:' .. queue)
call('ZREM', NS .. 'queue-names', queue)
