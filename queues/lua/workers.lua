-- What the live workers of some queues have published. args: queues (by default, all that are known).
local workers = {}
for _, name in ipairs(args.queues or call('ZRANGEBYSCORE', NS .. 'queue-names', 0, 0)) do
  for _, member in ipairs(call('ZRANGEBYSCORE', NS .. 'serving:' .. name, now, '+inf')) do
    local id = member:match('^%d+ (.*)$')
    workers[id] = workers[id] or call('GET', NS .. 'worker:' .. id) or nil
  end
end
return {workers = workers}
