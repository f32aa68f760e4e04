-- An undo that fails stops no other. The errors of the jobs above it name it.
local Records = require('records')

local FailedUndos = {}

-- An error names so many failed undos, each with so many bytes of its own error. The record has them all.
local MOST_NAMED, LONGEST_REASON = 10, 200

-- Cuts UTF-8 text between two characters.
local function shortened(text)
  if #text <= LONGEST_REASON then return text end
  return (text:sub(1, LONGEST_REASON):gsub('[\192-\255][\128-\191]*$', '')) .. '...'
end

-- An undo did not complete. Each job above it that is ending badly will say so, and none is tried again.
function FailedUndos.note(undo)
  local reason = undo.error and undo.error.type .. ': ' .. shortened(undo.error.message) or undo.state
  local above = Records.parent(undo)
  while above do
    local ending = above.wait
    if ending and ending.on == 'ending' and ending.error then
      ending.failed_undos = ending.failed_undos or { count = 0, named = {} }
      local failed = ending.failed_undos
      failed.count = failed.count + 1
      if failed.count <= MOST_NAMED then table.insert(failed.named, undo.call.name .. ' (' .. reason .. ')') end
    end
    if undo.state ~= 'CANCELLED' then above.life.has_failed_undo = true end
    Records.save(above)
    above = Records.parent(above)
  end
end

function FailedUndos.add_to_error(stored_error, failed)
  local others = failed.count > #failed.named and ' and ' .. failed.count - #failed.named .. ' more' or ''
  local noun = failed.count == 1 and '; this undo failed: ' or '; these undos failed: '
  stored_error.transient = nil
  stored_error.message = stored_error.message .. noun .. table.concat(failed.named, ', ') .. others
end

return FailedUndos
