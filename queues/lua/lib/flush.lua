-- What every script ends with: do the chores that it caused, then write everything.
local function used(piece) return not getmetatable(piece) end

local function flush(reply)
  if used(Chores) then
    Chores.run()
    if Chores.flush() then soon(0) end
  end
  if used(Lanes) then
    Lanes.flush()
    Lanes.signal()
  end
  for _, piece in ipairs({Limits, Records, Leases, Stats}) do
    if used(piece) then piece.flush() end
  end
  reply = reply or {}
  reply.now, reply.due = now, due
  return encode(reply)
end
