-- Fires timers, does chores and wakes a worker of each of some queues. args: wake.
Timers.advance()
for _, name in ipairs(args.wake or NONE) do Lanes.wake(name) end
