-- A page of the requests of some queues and states, the one that changed last first. args: queues, states, offset, count.
Timers.advance()
local indexes = {}
for _, name in ipairs(args.queues or call('ZRANGEBYSCORE', NS .. 'queue-names', 0, 0)) do
  local keep = Lanes.queue(name).keep
  for _, state in ipairs(args.states) do
    local key, since = NS .. 'jobs:' .. name .. ':' .. state, FINISHED[state] and keep > 0 and now - keep or 0
    if call('ZCOUNT', key, digits(since), '+inf') > 0 then indexes[#indexes + 1] = {key = key, since = since} end
  end
end
local function from(index, time) return call('ZCOUNT', index.key, digits(max(time, index.since)), '+inf') end
local function total(time)
  local sum = 0
  for _, index in ipairs(indexes) do sum = sum + from(index, time) end
  return sum
end

-- Bisecting for the time of the page's first row makes the last page as cheap as the first.
local low, high = 0, 2 * now
while args.offset > 0 and high - low > 1 do
  local middle = floor((low + high) / 2)
  if total(middle) > args.offset then low = middle else high = middle end
end
local tied, pages = args.offset - total(high), {}
for place, index in ipairs(indexes) do
  local newer = from(index, high)
  local passed = min(tied, from(index, low) - newer)
  tied = tied - passed
  pages[place] = call('ZREVRANGEBYSCORE', index.key, '+inf', digits(index.since), 'WITHSCORES', 'LIMIT', newer + passed, args.count)
end
return {pages = pages}
