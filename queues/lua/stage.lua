-- Writes part of a launch that is too wide for one commit. args: token, jobs, joins, scope.
local _, job = Leases.get(args.token)
if job then Jobs.stage_all(job, args) end
