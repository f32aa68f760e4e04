-- Refused when Redis is full.
-- Adds a plain Celery message. args: queue, priority, steps, sep, successor. ARGV[3]: the message.
local queue = Lanes.queue(args.queue)
if not args.successor and Lanes.full(queue, 1) then return {capacity = queue.capacity} end
local message = Messages.parse(ARGV[3])
message.queue, message.lane, message.stamp = args.queue, Lanes.of(queue, args.priority), nil
Lanes.push(message)
