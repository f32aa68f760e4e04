-- Adds a plain message to the list that push.lua chose for an earlier one, if the queue's settings are still those. It
-- returns 1 if it did. For anything unusual it changes nothing, and the caller uses push.lua.
-- This runs for nearly every plain task, and building the modules would cost Redis several times what it does. So it is
-- a bare script, and repeats what format.lua, keys.lua and messages.lua say of the pulse, three keys and the header.
local prefix, queue, settings, list, envelope = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local ours = prefix .. 'ensemble:'

local pulse = redis.pcall('GET', ours .. 'pulse')
if type(pulse) ~= 'string' or pulse:match('"format":%s*(%d+)') ~= '2' then return 0 end
if redis.pcall('HGET', ours .. 'queues', queue) ~= settings then return 0 end

local newest = redis.pcall('LINDEX', prefix .. list, 0)
local newest_stamp = not newest and 0 or type(newest) == 'string' and newest:match('^{"ensemble":%[1,(%d+),')
if not newest_stamp then return 0 end

local time = redis.call('TIME')
local stamp = math.max((time[1] * 1000 + math.floor(time[2] / 1000)) * 1000, newest_stamp + 1)
redis.call('LPUSH', prefix .. list, string.format('{"ensemble":[1,%.0f,0,0,""],', stamp) .. envelope:sub(2))
redis.pcall('ZADD', ours .. 'wake:' .. queue, '0', '')
return 1
