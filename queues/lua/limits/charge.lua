-- Counts what a running plain task says that it has used, unless this very charge has been counted already.
-- Arguments: charger_id and serial; and the task's token, queue, tenant and usage.
local Arguments = require('arguments')
local Counters = require('counters')
local Faults = require('faults')
local Permits = require('limits/permits')
local Usage = require('limits/usage')

if not Counters.accept(Arguments.charger_id, Arguments.serial) then return nil end

local token, usage = Arguments.token, Arguments.usage
Usage.count_for_call({ queue = Arguments.queue, tenant = Arguments.tenant }, { charged = usage })
Faults.guard('the permit of ' .. token, Permits.add_charge, nil, token, usage.input_tokens + usage.output_tokens)
