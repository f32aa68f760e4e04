-- Empties part of a queue, and cancels the jobs whose messages go. args: queue, steps, sep.
local purged, more = 0, false
for _, list in ipairs(Lanes.queue(args.queue).lists) do
  for _ = 1, 50 do
    local text = call('RPOP', PREFIX .. list)
    if not text then break end
    local stamp, _, _, id = Messages.head(text)
    local job = id and Records.get(id)
    if job and tonumber(job.stamp) == stamp then
      job.stamp = nil
      Jobs.cancel(job, 'its queue was purged')
    end
    if not stamp or call('ZREM', NS .. 'tombstones:' .. list, digits(stamp)) == 0 then purged = purged + 1 end
    more = true
  end
end
return {purged = purged, more = more}
