-- Finishes a job from outside: a review's decision, or a response that was made elsewhere.
-- args: id, state, output, error; for a review, epoch; for a response, job (if there is none) and keep.
Timers.advance()
local job = Records.get(args.id)
if args.epoch then
  if not (job and job.kind == 'review' and job.started and (job.epoch or 0) == args.epoch) then return end
  if job.wakes and job.wakes <= now then return {late = true} end
  if FINISHED[job.state] then return {late = true, output = Records.read(job.id, 'out') or nil} end
elseif not job then
  if args.id:find('~', 1, true) then return end
  job = args.job
  Jobs.create(job, 'null')
elseif FINISHED[job.state] and job.home ~= args.job.home then
  -- A request ends once. One that was acknowledged with no response may still be given one.
  if job.state == 'COMPLETED' and not Records.read(job.id, 'out') then
    Records.write(job.id, 'out', args.output)
    job.state, job.error = args.state, args.error
    Records.move(job, args.state)
  end
  return {resolved = false}
end
if job.token then
  local token = job.token
  Leases.drop(token, {job = job.id}, job)
end
job.keep = args.keep or job.keep
Records.write(job.id, 'out', args.output or false)
Jobs.finish(job, args.state, args.error)
return {resolved = true}
