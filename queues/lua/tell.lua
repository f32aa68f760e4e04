-- Adds an event for a running job. args: token, what, detail, serial (so that a repeat adds nothing).
local _, job = Leases.get(args.token)
local serial = args.token .. ' ' .. args.serial
if job and job.told ~= serial then
  job.told = serial
  Records.save(job)
  Records.tell(job, args.what, args.detail)
end
