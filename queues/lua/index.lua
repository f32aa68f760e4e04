-- A page of each of some indexes, as members and times. args: names, offset, count, newest (first).
Timers.advance()
local pages = {}
for place, name in ipairs(args.names) do
  local command, from, to = 'ZRANGEBYSCORE', '-inf', '+inf'
  if args.newest then command, from, to = 'ZREVRANGEBYSCORE', to, from end
  pages[place] = call(command, NS .. name, from, to, 'WITHSCORES', 'LIMIT', args.offset, args.count)
end
return {pages = pages}
