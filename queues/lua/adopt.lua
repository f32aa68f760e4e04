-- Makes a request of a stock producer's message, which then waits in the request's record and comes
-- back when that is finished. args: token, job, input.
local job = Records.get(args.job.id)
if job and FINISHED[job.state] then return {finished = true} end
local message = Leases.get(args.token)
if not message then return end
Leases.ack({args.token})
if not job then
  job = args.job
  Jobs.create(job, args.input)
  -- It has waited its turn already, as the message.
  job.waited = max(0, now - floor(message.stamp / 1000))
  Jobs.start(job, true)
end
job.called = true
Records.save(job)
Records.write(job.id, 'caller', Messages.pack(message))
