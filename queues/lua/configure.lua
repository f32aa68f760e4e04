-- Changes some settings of a queue; false removes one. args: queue, settings, unless_set.
if args.unless_set and call('HEXISTS', NS .. 'queues', args.queue) == 1 then return end
local settings = decode(call('HGET', NS .. 'queues', args.queue) or '{}')
for field, value in pairs(args.settings) do settings[field] = value or nil end
call('HSET', NS .. 'queues', args.queue, encode(settings))
