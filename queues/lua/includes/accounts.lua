-- What each tenant has had of one queue, and where it stands among the others. A queue has accounts only while its
-- order takes more than its lists to decide. Work with no tenant has the account whose name is empty.
--
-- An account has:
--   level      the name of the list of its best level after aging; or "idle" if it has nothing waiting, or "paused"
--   service    its slot time in milliseconds, divided by its weight. It is on the clock of that level, which runs only
--              while the level takes part. How far it is ahead of the clock is its lead, and the least lead goes next.
--   weight, mean (what one of its messages is expected to cost), and strands (those that hold anything)
--   credit and last_was_wide (see backlogs.lua)
-- Sorted sets lead to the tenants: for each level by service, by their best base, and by their next promotion.
local Backlogs = require('backlogs')
local Clock = require('clock')
local Faults = require('faults')
local Keys = require('keys')
local Lanes = require('lanes')
local Pauses = require('pauses')
local Queues = require('queues')
local Sharing = require('sharing')
local SortedSets = require('sorted_sets')
local Store = require('store')
local Strands = require('strands')

local Accounts = { IDLE = 'idle', PAUSED = 'paused' }

-- Worse than any priority. A paused tenant has this as its base, so that it is still listed.
Accounts.PAUSED_BASE = 100

local books = {} -- by queue

function Accounts.key(queue)
  return Keys.of_queue('accounts', queue.name)
end

function Accounts.bases_key(queue)
  return Keys.of_queue('bases', queue.name)
end

local function promotions_key(queue)
  return Keys.of_queue('promotions', queue.name)
end

function Accounts.level_key(queue, level)
  if level == Accounts.IDLE then return Keys.of_queue('idle', queue.name) end
  return Keys.of_queue('turns', queue.name, level)
end

-- Something that is damaged counts as absent. `check` raises an error for it, as adding 0 does for what is no number.
local function read_field(queue, field, check)
  local text = Store.read('HGET', Accounts.key(queue), field)
  return text
      and Faults.guard('the account ' .. field .. ' of the queue ' .. queue.name, function()
        return check(cjson.decode(text))
      end)
    or nil
end

local function checked_summary(summary)
  for level, clock in pairs(summary.clocks) do
    summary.clocks[level] = clock + 0
  end
  summary.mean = summary.mean and summary.mean + 0
  return summary
end

local function checked_account(account)
  assert(account.weight > 0 and type(account.strands) == 'table' and type(account.level) == 'string', 'it is damaged')
  account.service, account.mean = account.service + 0, account.mean and account.mean + 0
  account.credit = account.credit and account.credit + 0
  return account
end

-- A queue's `summary` has the `clocks` by level, and the `mean` cost of all its messages.
function Accounts.book(queue)
  local book = books[queue.name]
  if not book then
    local summary = read_field(queue, 'summary', checked_summary)
    book = { queue = queue, is_new = not summary, summary = summary or { clocks = {} }, backlogs = {} }
    books[queue.name], queue.has_accounts = book, true
  end
  return book
end

-- A strand of a backlog, which is one of its lanes from now on.
function Accounts.strand(backlog, number, kind)
  local strand = Strands.open(backlog.queue, number, backlog.tenant, kind)
  if not strand.is_in_backlog then table.insert(backlog.lanes, strand) end
  strand.is_in_backlog = true
  return strand
end

-- A tenant's backlog in a queue, with its `account`.
function Accounts.backlog(queue, tenant)
  local book = Accounts.book(queue)
  local backlog = book.backlogs[tenant]
  if not backlog then
    local account = read_field(queue, '=' .. tenant, checked_account)
      or { level = Accounts.IDLE, service = 0, weight = require('tenants').weight(tenant), strands = {} }
    backlog = { queue = queue, tenant = tenant, account = account, lanes = {} }
    book.backlogs[tenant] = backlog
    for number, suffix in ipairs(queue.suffixes) do
      for kind in (account.strands[':' .. suffix] or ''):gmatch('.') do
        Accounts.strand(backlog, number, kind)
      end
    end
  end
  backlog.is_closed = nil
  return backlog
end

function Accounts.exists(queue, tenant)
  return Store.read('HGET', Accounts.key(queue), '=' .. tenant) ~= false
end

function Accounts.clock(queue, level)
  return Accounts.book(queue).summary.clocks[level] or 0
end

-- A lead goes with a tenant from level to level, but credit does not: idleness earns none.
local function set_level(backlog, level)
  local queue, account = backlog.queue, backlog.account
  local is_indexed = backlog.tenant ~= ''
  if level ~= account.level then
    local lead = math.max(0, account.service - Accounts.clock(queue, account.level))
    if is_indexed and account.level ~= Accounts.PAUSED then
      SortedSets.remove(Accounts.level_key(queue, account.level), backlog.tenant)
    end
    account.level, account.service = level, Accounts.clock(queue, level) + lead
  end
  if is_indexed and level ~= Accounts.PAUSED then
    SortedSets.add(Accounts.level_key(queue, level), backlog.tenant, account.service)
  end
end

-- Brings an account and the sorted sets up to date with its backlog. The backlog gets its `base` and its `level`, as
-- priorities, if it has anything to give. Stock producers add to Celery's lists unseen, so work with no tenant is in
-- no sorted set, and is filed anew for each claim.
function Accounts.file(backlog)
  local queue, tenant, strands = backlog.queue, backlog.tenant, {}
  for _, lane in ipairs(backlog.lanes) do
    local field = ':' .. queue.suffixes[lane.number]
    if lane.kind and Strands.head(lane) then strands[field] = (strands[field] or '') .. lane.kind end
  end
  backlog.account.strands, backlog.base, backlog.level = strands, nil, nil
  local _, rank, base_number = Backlogs.best(backlog)
  local base, promotion = nil, nil
  if not rank then
    set_level(backlog, Accounts.IDLE)
  elseif Pauses.of_tenant(queue.name, tenant) then
    base = Accounts.PAUSED_BASE
    set_level(backlog, Accounts.PAUSED)
  else
    local number = Queues.lane_of(queue, rank.level)
    base, promotion = queue.steps[base_number], Backlogs.next_promotion(backlog, number)
    backlog.base, backlog.level = base, rank.level
    set_level(backlog, Queues.list_name(queue, number))
  end
  if tenant == '' then return end
  queue.has_tenants = true
  SortedSets.put(Accounts.bases_key(queue), tenant, base)
  SortedSets.put(promotions_key(queue), tenant, promotion)
end

-- Charges a backlog for a message that is claimed, and returns that estimate.
function Accounts.charge(backlog)
  local account = backlog.account
  local estimate = math.floor((account.mean or Accounts.book(backlog.queue).summary.mean or Sharing.LEAST_COST) + 0.5)
  account.service = account.service + estimate / account.weight
  return estimate
end

-- `correction` is a Correction (see claims.py): what some messages really cost.
function Accounts.correct(queue, correction)
  local backlog, count = Accounts.backlog(queue, correction.tenant), correction.count
  local account, summary = backlog.account, Accounts.book(queue).summary
  local spent = math.max(correction.spent, count * Sharing.LEAST_COST)
  if account.level == Accounts.IDLE then
    account.service = math.max(account.service, Accounts.clock(queue, account.level))
  end
  account.service = account.service + (spent - correction.charged) / account.weight
  if count > 0 then
    account.mean = Sharing.updated_mean(account.mean, spent / count, count)
    summary.mean = Sharing.updated_mean(summary.mean, spent / count, count)
  end
  set_level(backlog, account.level)
end

-- Closes the account of the idle tenant with the least lead, if it has none left. Returns whether there was one.
function Accounts.close_one_idle(queue)
  local key = Accounts.level_key(queue, Accounts.IDLE)
  local tenant, service = SortedSets.first(key)
  if not tenant or service > Accounts.clock(queue, Accounts.IDLE) then return false end
  local backlog = Accounts.backlog(queue, tenant)
  SortedSets.remove(key, tenant)
  backlog.is_closed = backlog.account.level == Accounts.IDLE
  return true
end

-- Files anew the tenant whose promotion has been due the longest. Returns whether there was one.
function Accounts.promote_one(queue)
  local tenant, due_at = SortedSets.first(promotions_key(queue))
  if not tenant or due_at > Clock.now then return false end
  Accounts.file(Accounts.backlog(queue, tenant))
  return true
end

-- Removes all of a queue's accounts, and all that leads to them.
function Accounts.close_all(queue)
  local keys = { Accounts.key(queue), Accounts.bases_key(queue), promotions_key(queue) }
  keys[#keys + 1] = Accounts.level_key(queue, Accounts.IDLE)
  for number = 1, #queue.steps do
    keys[#keys + 1] = Accounts.level_key(queue, Queues.list_name(queue, number))
  end
  Store.write('UNLINK', unpack(keys))
  Store.write('ZREM', Keys.of('shared-queues'), queue.name)
end

local function has_anything_waiting(queue)
  if SortedSets.first(Accounts.bases_key(queue)) or next(Accounts.backlog(queue, '').account.strands) then
    return true
  end
  for number = 1, #queue.steps do
    if Lanes.head(Lanes.open(queue, number)) then return true end
  end
  return false
end

local function write_book(book)
  local kept, closed = { 'summary', cjson.encode(book.summary) }, {}
  for tenant, backlog in pairs(book.backlogs) do
    if backlog.is_closed then
      closed[#closed + 1] = '=' .. tenant
    else
      kept[#kept + 1], kept[#kept + 2] = '=' .. tenant, cjson.encode(backlog.account)
    end
  end
  Store.write_all('HSET', Accounts.key(book.queue), kept)
  Store.write_all('HDEL', Accounts.key(book.queue), closed)
  if book.is_new then Store.write('ZADD', Keys.of('shared-queues'), 0, book.queue.name) end
end

-- Once nothing waits in a queue, nobody is owed anything there.
Store.before_writing(function()
  for _, book in pairs(books) do
    if has_anything_waiting(book.queue) then
      write_book(book)
    else
      Accounts.close_all(book.queue)
    end
  end
end)

return Accounts
