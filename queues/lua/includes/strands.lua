-- The messages of a lane that do not wait in Celery's list, as this script has changed them. They are one sorted set,
-- in which each strand is a range: one tenant's messages of one kind, in order of their places. So any strand's head
-- is found at once, and the size of the set is the number of messages.
-- A member is the tenant's length and name, the kind, the place in 16 digits, any job's id, a newline and the message.
local Clock = require('clock')
local Keys = require('keys')
local Messages = require('messages')
local Queues = require('queues')
local Store = require('store')

local Strands = {
  MAIN = 'm', -- what would be in Celery's list, but for its tenant
  DUE = 'd', -- countdowns that have ended, which have waited their turn already
  WIDE = 'w', -- the rest of wide fan-outs, between whose children others are served
}

Strands.KINDS = { Strands.DUE, Strands.MAIN, Strands.WIDE }

-- Most scripts want a strand's head, and then its next. One that wants more may want many.
local FIRST_PAGE, LATER_PAGE = 2, 16

-- These sort just after every digit, after the newline that ends a member's name, and after every kind.
local AFTER_PLACES, AFTER_NAME, AFTER_KINDS = ':', '\11', '~'

local strands, strands_in_order = {}, {}

-- `list` is the name of Celery's list for the lane.
function Strands.key(queue, list)
  return Keys.of_queue('strands', queue.name, list)
end

local function prefix_of(tenant)
  return string.format('%03d', #tenant) .. tenant
end

function Strands.open(queue, number, tenant, kind)
  local key, prefix = Strands.key(queue, Queues.list_name(queue, number)), prefix_of(tenant) .. kind
  local strand = strands[key .. prefix]
  if not strand then
    strand = { queue = queue, number = number, kind = kind, key = key, prefix = prefix }
    -- `stored` has those that were read from Redis, and `added` this script's own. `gone` is by name.
    strand.stored, strand.added, strand.gone = {}, {}, {}
    strands[key .. prefix], strands_in_order[#strands_in_order + 1] = strand, strand
  end
  return strand
end

-- `name` is the member's place and its job's id, and `place` the first as a number.
local function message_of(member, name_at, queue, number)
  local name, text_at = member:match('^([^\n]*)\n?()', name_at)
  local message = Messages.parse(member, text_at)
  message.name, message.place = name, tonumber(name:sub(1, 16)) or 0
  message.queue, message.lane, message.stamp = queue.name, number, message.stamp or Clock.now * 1000
  return message
end

local function stored_head(strand)
  while true do
    local message = strand.stored[1]
    if message and not strand.gone[message.name] or not message and strand.is_read_whole then return message end
    if message then
      table.remove(strand.stored, 1)
    else
      local prefix, size = strand.prefix, strand.last_read and LATER_PAGE or FIRST_PAGE
      local from = '[' .. prefix .. (strand.last_read and strand.last_read .. AFTER_NAME or '')
      local members = Store.read('ZRANGE', strand.key, from, '(' .. prefix .. AFTER_PLACES, 'BYLEX', 'LIMIT', 0, size)
      for position, member in ipairs(members) do
        strand.stored[position] = message_of(member, #prefix + 1, strand.queue, strand.number)
        strand.last_read = strand.stored[position].name
      end
      strand.is_read_whole = #members < size
    end
  end
end

function Strands.head(strand)
  local stored, added = stored_head(strand), strand.added[1]
  return stored and not (added and added.place < stored.place) and stored or added
end

function Strands.take(strand)
  local message = Strands.head(strand)
  if message == strand.added[1] then return table.remove(strand.added, 1) end
  strand.last_taken = message.name
  return table.remove(strand.stored, 1)
end

function Strands.put(strand, message, place)
  Store.expect(strand.key, 'zset')
  message.place, message.name = place, string.format('%016.0f', place) .. (message.job_id or '')
  local position = #strand.added + 1
  while position > 1 and strand.added[position - 1].place > place do
    position = position - 1
  end
  table.insert(strand.added, position, message)
end

-- In a strand that is in order of age, a message's place is its stamp, which this makes the newest.
function Strands.put_behind(strand, message)
  if not strand.last_stored_place then
    local prefix = strand.prefix
    local last =
      Store.read('ZRANGE', strand.key, '(' .. prefix .. AFTER_PLACES, '[' .. prefix, 'BYLEX', 'REV', 'LIMIT', 0, 1)[1]
    strand.last_stored_place = last and tonumber(last:sub(#prefix + 1, #prefix + 16)) or 0
    strand.is_read_whole = strand.is_read_whole or not last
  end
  local last_added = strand.added[#strand.added]
  message.stamp = math.max(Clock.now * 1000, strand.last_stored_place + 1, last_added and last_added.place + 1 or 0)
  Strands.put(strand, message, message.stamp)
end

function Strands.put_in_front(strand, message)
  local head = Strands.head(strand)
  if head then message.stamp = math.min(message.stamp, head.stamp - 1) end
  Strands.put(strand, message, message.stamp)
end

function Strands.remove(strand, name)
  for position, message in ipairs(strand.added) do
    if message.name == name then return table.remove(strand.added, position) end
  end
  strand.gone[name] = true
end

-- How many of a strand's messages Redis has whose names come before `name`, or how many in all.
function Strands.count(strand, name)
  return Store.read('ZLEXCOUNT', strand.key, '[' .. strand.prefix, '(' .. strand.prefix .. (name or AFTER_PLACES))
end

-- How many messages Redis has for a tenant in a queue.
function Strands.count_for(queue, tenant)
  local count, prefix = 0, prefix_of(tenant)
  for number = 1, #queue.steps do
    local key = Strands.key(queue, Queues.list_name(queue, number))
    count = count + Store.read('ZLEXCOUNT', key, '[' .. prefix, '(' .. prefix .. AFTER_KINDS)
  end
  return count
end

-- A message that was found by looking through a whole set. It has its strand's `owner` and `kind`, unless the member
-- is damaged.
function Strands.read_member(member, queue, number)
  local length = tonumber(member:match('^%d%d%d'))
  local kind = length and member:match('^([dmw])%d', length + 4)
  local message = message_of(member, kind and length + 5 or 1, queue, number)
  message.owner, message.kind = kind and member:sub(4, length + 3), kind
  return message
end

-- The first member that Redis has in a set after all those of one tenant, or the very first.
function Strands.first_after(key, tenant)
  local from = tenant and '(' .. prefix_of(tenant) .. AFTER_KINDS or '-'
  return Store.read('ZRANGE', key, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
end

local function write_removal(strand, first, last)
  Store.write('ZREMRANGEBYLEX', strand.key, '[' .. strand.prefix .. first, '(' .. strand.prefix .. last .. AFTER_NAME)
end

Store.before_writing(function()
  for _, strand in ipairs(strands_in_order) do
    if strand.last_taken then write_removal(strand, '', strand.last_taken) end
    for name in pairs(strand.gone) do
      write_removal(strand, name, name)
    end
    local scored = {}
    for position, message in ipairs(strand.added) do
      scored[2 * position - 1] = '0'
      scored[2 * position] = strand.prefix .. message.name .. '\n' .. Messages.text(message)
    end
    Store.write_all('ZADD', strand.key, scored)
  end
end)

return Strands
