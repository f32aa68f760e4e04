-- Reads a request's events. args: id (of any job in it), after.
Timers.advance()
local job = Records.get(args.id)
if not job then return end
local root, events = Records.root(job), {}
local last = min(root.events or 0, args.after + 500)
for number = args.after + 1, last do events[#events + 1] = Records.read(root.id, 'event' .. number) end
return {events = events, ended = FINISHED[job.state] and last >= (root.events or 0) or false}
