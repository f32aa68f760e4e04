-- Keys: chord:<group id>, gathers:<queue>. Keeps a plain Celery chord as a join.
-- args: id, and any of: anew (it is about to be sent); size;
-- added (the id of one more member); member and value (one is done); body, queue and
-- priority; gathered (the body was sent, so remember only that, for so long).
local key = NS .. 'chord:' .. args.id
if args.gathered then
  call('UNLINK', key)
  call('HSET', key, 'gathered', 1, 'complete', 1)
  call('PEXPIRE', key, args.gathered)
  return
end
-- A frozen chord may be sent again under the same id.
if (args.anew or args.size and not args.body) and call('HEXISTS', key, 'gathered') == 1 then call('DEL', key) end
if args.anew then return end
if call('HEXISTS', key, 'complete') == 1 then return {whole = true, complete = true} end

local join = decode(call('HGET', key, 'join') or '{"done":0,"extra":0}')
local done = args.member and call('HSETNX', key, 'member ' .. args.member, args.value) or 0
if args.body then
  call('HSETNX', key, 'body', args.body)
  join.queue, join.priority = args.queue, args.priority
end
join.header, join.extra = args.size or join.header, join.extra + (args.added and call('HSETNX', key, 'added ' .. args.added, 1) or 0)
join.size = join.header and join.header + join.extra
local complete = Joins.count(key, 'join', join, done)
if complete and not join.queue then Records.store(key, 'join', encode(join)) end
if complete and join.queue then
  call('HSET', key, 'complete', 1)
  local id = encode(args.id):sub(2, -2) .. '-gather'
  local message = Messages.new('celery_ensemble.gather', id, join.queue, join.priority)
  message.stamp = now * 1000
  -- Not on Celery's own lists, where a stock worker would discard it as unknown.
  call('RPUSH', NS .. 'gathers:' .. join.queue, Messages.pack(message))
  Lanes.wake(join.queue)
end
-- Until one of its members finishes here, a chord may be one that stock workers count.
Records.expire(key, join.done == 0 and 30 * 86400000)
return {whole = join.size and join.queue and true or false, complete = complete and join.queue and true or false}
