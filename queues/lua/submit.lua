-- Refused when Redis is full.
-- Creates requests, in order, and stops at the first that it must refuse.
-- args: requests = {{job, input}}.
local accepted, fresh = 0, 0
for _, request in ipairs(args.requests) do
  local job = request.job
  local had = Records.get(job.id)
  if had and had.key ~= job.key then return {accepted = accepted, conflict = true} end
  if not had then
    fresh = fresh + 1
    if Lanes.full(Lanes.queue(job.queue), fresh) then
      return {accepted = accepted, capacity = Lanes.queue(job.queue).capacity}
    end
    Jobs.create(job, request.input)
    Jobs.start(job)
  end
  accepted = accepted + 1
end
return {accepted = accepted}
