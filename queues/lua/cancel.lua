-- Cancels jobs and all beneath them. args: ids, why, nonce (to know a repeat by);
-- with `remember`, other ids are revoked for so long.
Timers.advance()
local found, cancelled = false, false
for _, id in ipairs(args.ids) do
  local job = Records.get(id)
  if job then
    if not FINISHED[job.state] then job.asked = args.nonce end
    found, cancelled = true, cancelled or args.nonce and job.asked == args.nonce or false
    Jobs.cancel(job, args.why)
  elseif args.remember then
    call('ZADD', NS .. 'revoked', now + args.remember, id)
  end
end
return {found = found, cancelled = cancelled}
