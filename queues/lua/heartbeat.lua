-- Keys: pulse, worker:<id>, ensembles, serving:<queue>, strays:<queue>, and those of leases.
-- Renews a worker's leases, and gives back those that others have let lapse.
-- args: id, queues, slots, lease, tokens, acks, since (the time of its first heartbeat), info, settings,
-- ensembles.

-- What waits in a list that the new settings lack, under other steps or another separator, is a stray.
local function publish(name, settings)
  local old = Lanes.queue(name)
  call('HSET', NS .. 'queues', name, settings)
  Lanes.forget(name)
  for lane, list in ipairs(old.lists) do call('HSET', NS .. 'strays:' .. name, list, old.steps[lane]) end
  call_all('HDEL', NS .. 'strays:' .. name, Lanes.queue(name).lists)
end

local function round_up(name)
  local strays = call('HGETALL', NS .. 'strays:' .. name)
  for place = 1, #strays, 2 do
    local list = strays[place]
    while Chores.spend() do
      local text = call('RPOP', PREFIX .. list)
      if not text then
        call('HDEL', NS .. 'strays:' .. name, list)
        call('DEL', NS .. 'seen:' .. list, NS .. 'tombstones:' .. list)
        break
      end
      local message = Messages.parse(text)
      local job = message.job and Records.get(message.job)
      if not message.job or job and tonumber(job.stamp) == message.stamp then
        if job then job.stamp = nil end
        message.queue, message.stamp = name, nil
        message.lane = Lanes.of(Lanes.queue(name), job and job.priority or tonumber(strays[place + 1]))
        Lanes.push(message)
      end
    end
  end
end

local pulse = call('GET', NS .. 'pulse')
pulse = pulse and decode(pulse) or {format = FORMAT, at = now, calm = 0, gap = 0}
if pulse.format > FORMAT then return {format = pulse.format} end

-- After a silence, workers may be cut off rather than dead, so leases get time to be renewed. One that
-- lived through the silence proves an outage; one that is new may just be the first after a crash.
if now - pulse.at > args.lease / 2 then pulse.gap = now end
local outage = args.since and args.since < pulse.gap
pulse.at, pulse.calm = now, max(pulse.calm, pulse.gap + (outage and args.lease or min(args.lease, 3000)))
call('SET', NS .. 'pulse', encode(pulse))

Leases.ack(args.acks)
local renewed = {}
for _, token in ipairs(args.tokens) do
  renewed[#renewed + 1], renewed[#renewed + 2] = now + args.lease, token
  if #renewed == 1000 or token == args.tokens[#args.tokens] then
    call('ZADD', NS .. 'leases', 'XX', unpack(renewed))
    renewed = {}
  end
end

local lapsed = NONE
if now >= pulse.calm then
  lapsed = call('ZRANGEBYSCORE', NS .. 'leases', '-inf', now, 'LIMIT', 0, 50)
  for _, token in ipairs(lapsed) do Leases.release(token, {died = true}) end
end

local known = true
if args.slots then
  if args.info then call('SET', NS .. 'worker:' .. args.id, args.info) end
  for name, text in pairs(args.ensembles or NONE) do call('HSET', NS .. 'ensembles', name, text) end
  known = call('PEXPIRE', NS .. 'worker:' .. args.id, args.lease) == 1
  for _, name in ipairs(args.queues) do
    if args.settings then publish(name, args.settings) end
    if args.info then call('ZADD', NS .. 'queue-names', 0, name) end
    local serving = NS .. 'serving:' .. name
    call('ZREMRANGEBYSCORE', serving, '-inf', now)
    call('ZADD', serving, now + args.lease, args.slots .. ' ' .. args.id)
    if call('PTTL', serving) < args.lease then call('PEXPIRE', serving, args.lease) end
  end
end
for _, name in ipairs(args.queues) do
  round_up(name)
  for _, list in ipairs(Lanes.queue(name).lists) do
    if not Lanes.see(list) then
      -- A purge or a stock worker may have emptied it.
      call('DEL', NS .. 'seen:' .. list, NS .. 'tombstones:' .. list)
    end
  end
end
call('ZREMRANGEBYSCORE', NS .. 'stopped', '-inf', now - 60000)
call('ZREMRANGEBYSCORE', NS .. 'revoked', '-inf', now)
Timers.advance()
return {known = known, more = #lapsed == 50 or nil}
