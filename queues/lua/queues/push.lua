-- Adds a plain Celery message to the back of its queue.
-- Arguments: queue, priority, layout, message, tenant, and is_successor if it follows from work that was accepted.
-- Where the next such message needs no more checks, it gives the `route` for push_again.lua.
local Arguments = require('arguments')
local Format = require('format')
local Lanes = require('lanes')
local Messages = require('messages')
local Queues = require('queues')

local queue = Queues.get(Arguments.queue)
local message = Messages.parse(Arguments.text(Arguments.message))
message.queue, message.lane = queue.name, Queues.lane_of(queue, Arguments.priority)
if Arguments.tenant then Messages.give_to(message, Arguments.tenant) end

if queue.is_unpublished then require('unserved').note(queue.name, Arguments.layout) end
if queue.fault then
  if not Arguments.is_successor then return { queue_fault = queue.fault } end
  return require('delayed').hold_for_faulty_queue(message)
end
if not (Arguments.is_successor or Lanes.has_room(queue, 1)) then return { capacity = queue.capacity } end
local tenant_capacity = message.tenant
  and not Arguments.is_successor
  and require('filing').passed_capacity(message.tenant, 1)
if tenant_capacity then return { tenant_capacity = tenant_capacity } end

Lanes.set_waking(queue.name, true)
if message.tenant then return require('filing').put_behind(queue, message) end
local lane = Lanes.open(queue, message.lane)
Lanes.put_behind(lane, message)
local is_marked_current = Format.pulse_text and Format.marked == Format.CURRENT
if is_marked_current and queue.published and not queue.capacity then
  return { route = { settings = queue.published, list = lane.list } }
end
