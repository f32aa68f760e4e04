-- Adds to the numbers of plain tasks that have ended, unless this very count has been added already.
-- Arguments: counter_id, serial, and rows of queue, state and count.
local Arguments = require('arguments')
local Counters = require('counters')
local Stats = require('stats')

if not Counters.accept(Arguments.counter_id, Arguments.serial) then return nil end
for _, row in ipairs(Arguments.rows) do
  Stats.add(row.queue, 'tasks:' .. row.state, row.count)
end
