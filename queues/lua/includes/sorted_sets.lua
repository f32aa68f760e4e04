-- Sorted sets as this script has changed them.
local Store = require('store')

local SortedSets = {}

local PAGE = 16

local changes = {} -- by key, then by member: a score, or false if it is removed
local cursors = {} -- by key: how far `first` has read
local firsts = {} -- by key: what `first` last gave, for as long as that is true

local function goes_before(member, score, first)
  return not first.member or score < first.score or score == first.score and member < first.member
end

local function change(key, member, score)
  local changed = changes[key]
  if not changed then
    Store.expect(key, 'zset')
    changed = {}
    changes[key] = changed
  end
  changed[member] = score
  local first = firsts[key]
  if not first then return end
  if member == first.member and score ~= first.score then
    firsts[key] = nil
  elseif score and goes_before(member, score, first) then
    first.member, first.score = member, score
  end
end

function SortedSets.add(key, member, score)
  change(key, member, score)
end

function SortedSets.remove(key, member)
  change(key, member, false)
end

-- Adds a member, or removes it if the score is nil.
function SortedSets.put(key, member, score)
  change(key, member, score or false)
end

function SortedSets.score(key, member)
  local changed = changes[key]
  local score = changed and changed[member]
  if score == nil then score = Store.read('ZSCORE', key, member) end
  return tonumber(score)
end

local function first_unchanged(key)
  local changed = changes[key] or {}
  local cursor = cursors[key] or { page = Store.read('ZRANGE', key, 0, 0, 'WITHSCORES'), place = 1, read = 1 }
  cursors[key] = cursor
  while cursor.page[1] do
    local member = cursor.page[cursor.place]
    if not member then
      cursor.page = Store.read('ZRANGE', key, cursor.read, cursor.read + PAGE - 1, 'WITHSCORES')
      cursor.place, cursor.read = 1, cursor.read + PAGE
    elseif changed[member] == nil then
      return member, tonumber(cursor.page[cursor.place + 1])
    else
      cursor.place = cursor.place + 2
    end
  end
end

-- The member with the lowest score, and that score.
function SortedSets.first(key)
  local first = firsts[key]
  if not first then
    first = {}
    first.member, first.score = first_unchanged(key)
    for member, score in pairs(changes[key] or {}) do
      if score and goes_before(member, score, first) then
        first.member, first.score = member, score
      end
    end
    firsts[key] = first
  end
  return first.member, first.score
end

-- A score that puts a new member behind all those from `low` to `high`, and is itself within them.
function SortedSets.next_score(key, low, high)
  local last = tonumber(Store.read('ZRANGE', key, high, low, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2])
  for _, score in pairs(changes[key] or {}) do
    if score and score >= low and score <= high then last = math.max(last or score, score) end
  end
  return last and math.min(last + 1, high) or low
end

Store.before_writing(function()
  for key, changed in pairs(changes) do
    local added, removed = {}, {}
    for member, score in pairs(changed) do
      if score then
        added[#added + 1] = score
        added[#added + 1] = member
      else
        removed[#removed + 1] = member
      end
    end
    Store.write_all('ZADD', key, added)
    Store.write_all('ZREM', key, removed)
  end
end)

return SortedSets
