-- A message is Celery's own JSON envelope, with keys in front that Celery ignores:
--   {"ensemble":[1,stamp,deaths,returns,""],"job":["order~2",serial],"body":...
-- The stamp is the time when it began to wait, in milliseconds times 1,000, plus a count that keeps its list in
-- strict order. `deaths` counts the workers that died with it, and `returns` how often it was given back. Only a
-- job's message has "job", whose serial tells it from that job's earlier messages. A tenant's message has "tenant"
-- next, with that name escaped as in a URL.
local Queues = require('queues')

local Messages = {}

local HEADER = '^{"ensemble":%[1,(%d+),(%d+),(%d+),"([^"]*)"%],()'

-- No worker has a task of this name, so one of release 1.0.0 puts the message back for another.
local JOB_TASK = '"celery_ensemble.job"'

-- Lua writes a number with 14 digits, and a stamp has 16.
function Messages.stamp_text(stamp)
  return string.format('%.0f', stamp)
end

-- Gives nil for a stock producer's message.
function Messages.stamp_of(text)
  return tonumber((text:match(HEADER)))
end

local function escape(character)
  return string.format('%%%02x', character:byte())
end

local function unescape(digits)
  return string.char(tonumber(digits, 16))
end

-- What goes before the rest of a tenant's message.
local function tenant_key(tenant)
  return tenant and '"tenant":"' .. tenant:gsub('[^0-9A-Za-z_.-]', escape) .. '",' or ''
end

-- Makes a plain message, as Celery wrote it, a tenant's.
function Messages.give_to(message, tenant)
  message.tenant, message.rest = tenant, tenant_key(tenant) .. message.rest
end

-- Reads a message from the position `at` of a text, or from its start. `rest` is the envelope after the header.
function Messages.parse(text, at)
  local stamp, deaths, returns, format_1_job, rest_at = text:match(HEADER, at)
  if not stamp then
    text = at and text:sub(at) or text
    rest_at = text:match('^%s*{%s*()"')
    local rest = rest_at and text:sub(rest_at) or '"malformed":' .. cjson.encode(text) .. '}'
    return { deaths = 0, returns = 0, rest = rest }
  end
  local message = { stamp = tonumber(stamp), deaths = tonumber(deaths), returns = tonumber(returns) }
  message.rest = text:sub(rest_at)
  local job_id, serial, after_job = text:match('^"job":%["([^"]*)",(%d+)%],()', rest_at)
  local tenant = text:match('^"tenant":"([^"]*)"', after_job or rest_at)
  message.tenant = tenant and tenant:gsub('%%(%x%x)', unescape)
  if job_id then
    message.job_id, message.serial = job_id, tonumber(serial)
  elseif format_1_job ~= '' then
    message.job_id, message.serial = format_1_job, 0
  end
  return message
end

local function header_of(message)
  local job_id = message.serial == 0 and message.job_id or ''
  return string.format('{"ensemble":[1,%.0f,%d,%d,"', message.stamp, message.deaths, message.returns) .. job_id .. '"],'
end

function Messages.text(message)
  return header_of(message) .. message.rest
end

-- The envelope as Celery made it.
function Messages.envelope(message)
  return '{' .. message.rest
end

-- Celery's headers, to be read and never written back. A malformed message has none. One of protocol 1 keeps them in
-- its body, so only its id is known.
function Messages.headers(message)
  if not message.headers then
    local readable, headers = pcall(function()
      local envelope = cjson.decode(Messages.envelope(message))
      envelope.headers.id = envelope.headers.id or envelope.properties.correlation_id
      return envelope.headers
    end)
    message.headers = readable and headers or {}
  end
  return message.headers
end

-- The id of a plain task, or nil.
function Messages.task_id(message)
  local id = not message.job_id and Messages.headers(message).id
  return type(id) == 'string' and id or nil
end

-- The id of the cancelled job whose adopted task this is (see adopted_tasks.lua), or nil.
function Messages.revoked_job(message)
  return message.rest:match('^"revoked":"([^"]*)",')
end

-- A message that is out of its list remembers where it came from.
function Messages.pack(message)
  return message.lane .. '\n' .. message.queue .. '\n' .. header_of(message) .. message.rest
end

function Messages.unpack(packed)
  local lane, queue_name, text_at = packed:match('^(%d+)\n([^\n]*)\n()')
  local message = Messages.parse(packed, text_at)
  message.lane, message.queue = tonumber(lane), queue_name
  return message
end

-- Its body is [[], {}, {}] in base64. A worker replaces the delivery tag with its lease's token.
local ENVELOPE = '"body":"W1tdLCB7fSwge31d","content-encoding":"utf-8","content-type":"application/json",'
  .. '"headers":{"lang":"py","argsrepr":"()","kwargsrepr":"{}","task":%s,"shadow":%s,"id":%s},'
  .. '"properties":{"delivery_tag":"ensemble","body_encoding":"base64","priority":%d,'
  .. '"delivery_info":{"exchange":"","routing_key":%s}}}'

local function new(rest, queue_name, priority)
  local lane = Queues.lane_of(Queues.get(queue_name), priority)
  return { queue = queue_name, lane = lane, deaths = 0, returns = 0, rest = rest }
end

-- A plain task with no arguments: its id says what to do.
function Messages.for_task(task, id, queue_name, priority)
  local quoted_task = cjson.encode(task)
  local rest = ENVELOPE:format(quoted_task, quoted_task, cjson.encode(id), priority, cjson.encode(queue_name))
  return new(rest, queue_name, priority)
end

-- A job's id needs no escaping.
function Messages.for_job(job)
  local call, quoted_id, serial = job.call, '"' .. job.id .. '"', job.message.serial
  local rest = string.format('"job":[%s,%d],', quoted_id, serial)
    .. tenant_key(call.tenant)
    .. ENVELOPE:format(JOB_TASK, cjson.encode(call.task), quoted_id, call.priority, cjson.encode(call.queue))
  local message = new(rest, call.queue, call.priority)
  message.job_id, message.serial, message.tenant = job.id, serial, call.tenant
  return message
end

-- Whether a job still waits for this very message. A cancellation leaves a message where it is.
function Messages.is_current(message, job)
  return job and job.message and job.message.serial == message.serial
end

return Messages
