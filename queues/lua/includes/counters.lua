-- A process numbers the counts that it sends, so that one which comes again after a lost reply is not added twice.
local Keys = require('keys')
local Store = require('store')

local Counters = {}

-- In milliseconds. A count whose reply was lost is sent again as soon as Redis answers.
local MEMORY = 600000

-- Notes a sender's serial, and returns false if it is the same as its last.
function Counters.accept(sender_id, serial)
  local key = Keys.of('counted', sender_id)
  if tonumber(Store.try_read('GET', key) or nil) == serial then return false end
  Store.write('SET', key, serial, 'PX', MEMORY)
  return true
end

return Counters
