-- Refused when Redis is full.
-- Reopens a request that did not complete. args: id.
-- Its cancellation may still be spreading, and must end first.
if Chores.resume() then return {again = true} end
local job = Records.get(args.id)
if not job then return end
local state = job.state
if FINISHED[state] and state ~= 'COMPLETED' then
  Records.expire(NS .. 'run:' .. job.id, false)
  Jobs.reopen(job)
  Records.write(job.id, 'out', false)
  Jobs.start(job)
end
return {state = state}
