-- Keys: chord:<group id>. Keeps a plain Celery chord as a join.
-- args: id, and any of: size; extra (one more member); member and value (one is done); body, queue and
-- priority; gathered (the body was sent, so remember only that, for so long).
local key = NS .. 'chord:' .. args.id
if args.gathered then
  call('UNLINK', key)
  call('HSET', key, 'gathered', 1, 'complete', 1)
  call('PEXPIRE', key, args.gathered)
  return
end
-- A frozen chord may be sent again under the same id.
if args.size and not args.body and call('HEXISTS', key, 'gathered') == 1 then call('DEL', key) end
if call('HEXISTS', key, 'complete') == 1 then return {whole = true} end

local join = decode(call('HGET', key, 'join') or '{"done":0,"extra":0}')
local done = args.member and call('HSETNX', key, 'member ' .. args.member, args.value) or 0
if args.body then
  call('HSETNX', key, 'body', args.body)
  join.queue, join.priority = args.queue, args.priority
end
join.header, join.extra = args.size or join.header, join.extra + (args.extra or 0)
join.size = join.header and join.header + join.extra
if Joins.count(key, 'join', join, done) and join.queue then
  call('HSET', key, 'complete', 1)
  local id = encode(args.id):sub(2, -2) .. '-gather'
  local message = Messages.new('celery_ensemble.gather', id, join.queue, join.priority)
  message.stamp = now * 1000
  Lanes.push(message)
end
-- Until one of its members finishes here, a chord may be one that stock workers count.
Records.expire(key, join.done == 0 and 30 * 86400000)
return {whole = join.size and join.queue and true or false}
