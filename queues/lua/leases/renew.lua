-- A consumer's heartbeat: renews its leases, and says what else needs doing.
-- Arguments: tokens, lease, acks, since (the time of its first heartbeat), runs_jobs, and the order whose answer
-- is still on its way to the consumer.
local Arguments = require('arguments')
local Clock = require('clock')
local Format = require('format')
local Keys = require('keys')
local Leases = require('leases')
local Pulse = require('pulse')
local Store = require('store')
local Timers = require('timers')

local MOST_AT_ONCE = 500

-- See format_1/sweep.lua. Both formats use the last, so the sweep must look at it to tell whose its tokens are.
local KEYS_TO_SWEEP = { Keys.of('timers'), Keys.of('chores'), Keys.of('limits'), Keys.of('kept-callers'), Keys.STOPPED }

local function set_lapse_time(tokens, lapses_at)
  for first = 1, #tokens, MOST_AT_ONCE do
    local scored = {}
    for place = first, math.min(first + MOST_AT_ONCE - 1, #tokens) do
      scored[#scored + 1], scored[#scored + 2] = lapses_at, tokens[place]
    end
    Store.write('ZADD', Keys.LEASES, 'XX', unpack(scored))
  end
end

local function tokens_between(low, high, most)
  return Store.read('ZRANGE', Keys.LEASES, low, high, 'BYSCORE', 'LIMIT', 0, most)
end

Leases.finish_all(Arguments.acks)
Timers.report_next_work()
-- Only a worker marks Redis with the current format, which stops those of 1.0.0. Until then they see to lapses.
local keeps_pulse = Arguments.runs_jobs or Format.pulse_text and Format.marked == Format.CURRENT
if keeps_pulse then
  if Format.marked == 1 then require('format_1/callers').note_upgrade() end
  Pulse.beat(Arguments.lease, Arguments.since)
  -- A lease that was given while the clock was ahead would outlive its worker by as much.
  set_lapse_time(tokens_between(Pulse.latest_lapse() + 1, '+inf', MOST_AT_ONCE), Pulse.latest_lapse())
end
set_lapse_time(Arguments.tokens, Clock.now + Arguments.lease)
if Arguments.order then set_lapse_time(require('answers').recall(Arguments.order), Clock.now + Arguments.lease) end
if not keeps_pulse then return nil end

return {
  any_lapsed = Pulse.leases_may_lapse() and tokens_between('-inf', Clock.now, 1)[1] ~= nil,
  any_of_format_1 = Format.marked == 1 or Store.any_exists(unpack(KEYS_TO_SWEEP)),
}
