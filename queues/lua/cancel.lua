-- Cancels jobs and all beneath them. args: ids, why; with `remember`, other ids are revoked for so long.
Timers.advance()
local found, cancelled = false, false
for _, id in ipairs(args.ids) do
  local job = Records.get(id)
  if job then
    found, cancelled = true, cancelled or not FINISHED[job.state]
    Jobs.cancel(job, args.why)
  elseif args.remember then
    call('ZADD', NS .. 'revoked', now + args.remember, id)
  end
end
return {found = found, cancelled = cancelled}
