-- A worker stops serving some queues. args: id, slots, queues.
call('DEL', NS .. 'worker:' .. args.id)
for _, name in ipairs(args.queues) do call('ZREM', NS .. 'serving:' .. name, args.slots .. ' ' .. args.id) end
