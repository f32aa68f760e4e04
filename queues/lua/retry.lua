-- Refused when Redis is full.
-- Reopens a request that did not complete. args: id, nonce (to know a repeat by).
-- Its cancellation may still be spreading, and must end first.
if Chores.resume() then return {again = true} end
local job = Records.get(args.id)
if not job then return end
if job.asked == args.nonce then return {state = 'FAILED'} end
local state = job.state
if FINISHED[state] and state ~= 'COMPLETED' then
  Records.expire(NS .. 'run:' .. job.id, false)
  job.asked = args.nonce
  Jobs.reopen(job)
  job.budget = nil -- A deploy may have changed it. The next commit states it again.
  Records.write(job.id, 'out', false)
  Jobs.start(job)
end
return {state = state}
