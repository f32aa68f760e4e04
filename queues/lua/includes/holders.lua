-- The job behind a lease. Only the holder of a job's current token may act for it.
local Keys = require('keys')
local Leases = require('leases')
local Messages = require('messages')
local Records = require('records')
local SortedSets = require('sorted_sets')

local Holders = {}

function Holders.holds(job, token)
  return job ~= nil and job.lease ~= nil and job.lease.token == token
end

-- The job, if this token may still act for it.
function Holders.job(job_id, token)
  local job = Records.get(job_id)
  return Holders.holds(job, token) and job or nil
end

-- The leased message, or nil if the lease has ended.
function Holders.message(token)
  local packed = Leases.packed_message(token)
  return packed and Messages.unpack(packed)
end

-- Ends the lease of the job's holder. `usage` settles its permit, if it has one.
function Holders.let_go(job, usage)
  local lease = job.lease
  job.lease = nil
  Leases.finish(lease.token)
  if lease.under_unique_key then require('unique/succession').end_lease(lease.token) end
  if lease.has_permit or usage then require('limits/permits').settle(lease.token, usage, lease.has_permit) end
end

-- Ends a lease whose job was cancelled meanwhile, or cannot be read.
function Holders.let_go_of_stopped(token, usage)
  Leases.finish(token)
  SortedSets.remove(Keys.STOPPED, token)
  if require('hashes').get(Keys.UNIQUE_TOKENS, token) then require('unique/succession').end_lease(token) end
  require('limits/permits').settle(token, usage)
end

return Holders
