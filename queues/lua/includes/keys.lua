-- Makes the name of every key and channel. docs/formats.md says what each holds.
local PREFIX = ARGV[1]
local OURS = PREFIX .. 'ensemble:'

local Keys = {
  PULSE = OURS .. 'pulse',
  QUEUES = OURS .. 'queues',
  QUEUE_NAMES = OURS .. 'queue-names',
  ENSEMBLES = OURS .. 'ensembles',
  LEASES = OURS .. 'leases',
  HELD = OURS .. 'held',
  STOPPED = OURS .. 'stopped',
  REVOKED = OURS .. 'revoked',
  DELAYED = OURS .. 'delayed',
  CHORE_TURNS = OURS .. 'chore-turns',
  DEAD = OURS .. 'dead',
  DEAD_LETTERS = OURS .. 'dead-letters',
  UNIQUE_TOKENS = OURS .. 'unique-tokens',
  REVIEWS = OURS .. 'reviews',
  PAUSES = OURS .. 'pauses',
  RATE_LIMITS = OURS .. 'rate-limits',
  PERMITS = OURS .. 'call-permits',
  SCOUTS = OURS .. 'line-scouts',
}

local queue_by_key = {}

-- A key, or a channel, of one subject: `of('request', id)`, `of('timers', level)`.
function Keys.of(kind, subject)
  return subject and OURS .. kind .. ':' .. subject or OURS .. kind
end

-- A key that a queue cannot do without. `list` narrows it to one of the queue's lists.
function Keys.of_queue(kind, queue_name, list)
  local key = OURS .. kind .. ':' .. (list or queue_name)
  queue_by_key[key] = queue_name
  return key
end

-- One of Celery's own lists.
function Keys.list(queue_name, list)
  local key = PREFIX .. list
  queue_by_key[key] = queue_name
  return key
end

-- Adds to `keys` each one in which messages of a queue may wait, and returns them.
function Keys.add_places(keys, queue)
  local name, last = queue.name, #keys + 3
  keys[last - 2], keys[last - 1] = OURS .. 'suspects:' .. name, OURS .. 'gathers:' .. name
  keys[last] = OURS .. 'accounts:' .. name -- It stands for all the queue's strands.
  for lane, suffix in ipairs(queue.suffixes) do
    keys[last + lane] = PREFIX .. name .. suffix
  end
  return keys
end

-- The listing of a queue's requests that are in one state.
function Keys.index(queue_name, state)
  return OURS .. 'jobs:' .. queue_name .. ':' .. state
end

function Keys.queue_that_owns(key)
  return queue_by_key[key]
end

-- Whether all work depends on a key, so that no one job is to blame if it is spoiled.
function Keys.is_shared(key)
  for _, shared in pairs(Keys) do
    if shared == key then return true end
  end
  return key:find(OURS .. 'timers:', 1, true) == 1
end

return Keys
