-- A consumer's last answered order, so that the order gets the same claims if it comes again after a lost reply.
-- The tokens of an answer are one prefix followed by 1, 2, 3 and so on.
local Keys = require('keys')
local Store = require('store')

local Answers = {}

-- An answer is remembered for this many leases, but for ten minutes at most.
local LEASES_REMEMBERED, LONGEST_MEMORY = 10, 600000

function Answers.remember(order, token_prefix, count)
  local lifetime = math.min(LEASES_REMEMBERED * order.lease, LONGEST_MEMORY)
  Store.write(
    'SET',
    Keys.of('asked', order.consumer_id),
    order.serial .. ' ' .. token_prefix .. ' ' .. count,
    'PX',
    lifetime
  )
end

-- The tokens that an order was given before, and the serial of the last order that was remembered.
function Answers.recall(order)
  local remembered = Store.try_read('GET', Keys.of('asked', order.consumer_id)) or ''
  local serial, token_prefix, count = remembered:match('^(%d+) (%S+) (%d+)$')
  local tokens = {}
  for number = 1, tonumber(serial) == order.serial and tonumber(count) or 0 do
    tokens[number] = token_prefix .. number
  end
  return tokens, serial and tonumber(serial)
end

return Answers
