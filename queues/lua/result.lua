-- Stands alone.
-- Stores a plain task's result and tells those who wait, unless another is there: that one is returned.
-- ARGV: key, value, seconds to keep it (0 for ever), the value that it may replace.
local there = redis.call('GET', ARGV[1])
if there and there ~= ARGV[4] then return there end
if ARGV[3] == '0' then redis.call('SET', ARGV[1], ARGV[2]) else redis.call('SET', ARGV[1], ARGV[2], 'EX', ARGV[3]) end
redis.call('PUBLISH', ARGV[1], ARGV[2])
