-- Reads a dead letter. With `remove` it goes, and with `replay` too a plain message is sent again.
-- args: id, remove, replay.
local text = call('HGET', NS .. 'dead-letters', args.id)
if not text then return end
local letter = decode(text)
local message = Messages.unpack(letter.message)
if args.remove then
  call('HDEL', NS .. 'dead-letters', args.id)
  call('ZREM', NS .. 'dead', args.id)
end
if args.replay and not message.job then
  message.stamp, message.deaths, message.returns = nil, 0, 0
  Lanes.push(message)
end
return {reason = letter.reason, queue = message.queue, job = message.job or nil, text = '{' .. message.rest}
