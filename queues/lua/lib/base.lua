-- What every script starts with. ARGV[1] is the key prefix and ARGV[2] the arguments, as JSON.
-- Users' data arrives as strings inside that JSON and is never decoded here.
local call, decode, encode = redis.call, cjson.decode, cjson.encode
local floor, min, max = math.floor, math.min, math.max
local PREFIX = ARGV[1]
local NS = PREFIX .. 'ensemble:'
local FORMAT = 1
local args = decode(ARGV[2])
local clock = call('TIME')
local now = clock[1] * 1000 + floor(clock[2] / 1000)

local FINISHED = {COMPLETED = true, FAILED = true, REJECTED = true, CANCELLED = true}
local NONE = {}
local due -- in how long a timer or a chore wants a script to run

-- Lua writes numbers with 14 digits, and a stamp has 16.
local function digits(number) return string.format('%.0f', number) end

-- Calls a variadic command in pieces, since unpack stops near 8,000 values.
local function call_all(command, key, values)
  for from = 1, #values, 1000 do call(command, key, unpack(values, from, min(from + 999, #values))) end
end

-- A table that is filled in when it is first read.
local function lazily(fill)
  return setmetatable({}, {__index = function(self, name)
    setmetatable(self, nil)
    fill()
    return self[name]
  end})
end

local function soon(after) due = min(due or after, after) end
