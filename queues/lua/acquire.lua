-- Asks for a permit to call a model. args: token, need (see limits.lua).
local _, job = Leases.get(args.token)
if not job then return {refusal = {gate = 'lease'}} end
return {refusal = Limits.acquire(job, args.need)}
