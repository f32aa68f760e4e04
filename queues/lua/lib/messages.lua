-- Messages are Celery's own, with one more key in front that Celery ignores:
--   {"ensemble":[format,stamp,deaths,returns,"job id"],"body":...
-- A stamp is a time in milliseconds times 1,000, plus a count that keeps its list in strict order.
local NO_ARGUMENTS = 'W1tdLCB7fSwge31d' -- [[], {}, {}] in base64

-- Returns nothing for a stock producer's message. `rest` is where the message goes on.
function Messages.head(text)
  local stamp, deaths, returns, job, rest =
    text:match('^{"ensemble":%[1,(%d+),(%d+),(%d+),"([^"]*)"%],()')
  if stamp then return tonumber(stamp), tonumber(deaths), tonumber(returns), job ~= '' and job, rest end
end

function Messages.parse(text)
  local stamp, deaths, returns, job, rest = Messages.head(text)
  rest = rest or text:match('^%s*{%s*()"')
  return {
    stamp = stamp, deaths = deaths or 0, returns = returns or 0, job = job,
    rest = rest and text:sub(rest) or '"malformed":' .. encode(text) .. '}',
  }
end

function Messages.text(message)
  return '{"ensemble":[1,' .. digits(message.stamp) .. ',' .. message.deaths .. ',' .. message.returns
    .. ',"' .. (message.job or '') .. '"],' .. message.rest
end

-- A message that is out of its list remembers where it came from.
function Messages.pack(message)
  return message.lane .. '\n' .. message.queue .. '\n' .. Messages.text(message)
end

function Messages.unpack(packed)
  local lane, queue, rest = packed:match('^(%d+)\n([^\n]*)\n()')
  local message = Messages.parse(packed:sub(rest))
  message.lane, message.queue = tonumber(lane), queue
  return message
end

-- A protocol 2 message with no arguments: its id says what to do.
function Messages.new(task, id, queue, priority, group)
  local parent = id:match('^(.*)~%d+$')
  local quoted = '"' .. id .. '"'
  return {
    queue = queue, lane = Lanes.of(Lanes.queue(queue), priority), deaths = 0, returns = 0,
    rest = '"body":"' .. NO_ARGUMENTS .. '","content-encoding":"utf-8","content-type":"application/json",'
      .. '"headers":{"lang":"py","task":' .. encode(task) .. ',"id":' .. quoted
      .. ',"root_id":"' .. Records.split(id) .. '","parent_id":' .. (parent and '"' .. parent .. '"' or 'null')
      .. ',"group":' .. (group and '"' .. parent .. '~chord' .. group .. '"' or 'null')
      .. ',"argsrepr":"()","kwargsrepr":"{}"},"properties":{"correlation_id":' .. quoted
      .. ',"delivery_tag":' .. quoted .. ',"delivery_mode":2,"body_encoding":"base64","priority":' .. priority
      .. ',"delivery_info":{"exchange":"","routing_key":' .. encode(queue) .. '}}}',
  }
end

-- Sends a Celery task event. Sent from here, it cannot arrive after the event of a later step.
function Messages.announce(job, what, fields)
  local queue = job.task and Lanes.queue(job.queue)
  if not (queue and queue.events) then return end
  fields.type, fields.uuid, fields.timestamp = 'task-' .. what, job.id, now / 1000
  fields.hostname = job.worker or queue.host
  call('PUBLISH', queue.events .. 'task.' .. what, '{"body":' .. encode(encode(fields))
    .. ',"content-encoding":"utf-8","content-type":"application/json","headers":{},'
    .. '"properties":{"delivery_tag":"' .. job.id .. '","delivery_info":{}}}')
end
