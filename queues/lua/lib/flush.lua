-- What every script ends with: do the chores that it caused, then write everything.
local function flush(reply)
  Chores.run()
  if Chores.flush() then Timers.soon(0) end
  Lanes.flush()
  Lanes.signal()
  if rawget(Limits, 'flush') then Limits.flush() end
  Records.flush()
  Leases.flush()
  Stats.flush()
  reply = reply or {}
  reply.now, reply.due = now, Timers.due
  return encode(reply)
end
