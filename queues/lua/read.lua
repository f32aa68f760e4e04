-- Reads jobs, and stops early once the reply is large. args: ids, inputs, outputs.
local entries, size = {}, 0
for _, id in ipairs(args.ids) do
  local entry = {job = Records.read(id, 'job') or nil} -- As text: decoding it here would take most of the time.
  if entry.job then
    entry.input = args.inputs and Records.read(id, 'in') or nil
    entry.output = args.outputs and Records.read(id, 'out') or nil
  end
  entries[#entries + 1] = entry
  size = size + #(entry.input or '') + #(entry.output or '')
  if size > 500000 then break end
end
return {entries = entries}
