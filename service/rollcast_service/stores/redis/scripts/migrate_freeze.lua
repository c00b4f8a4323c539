#!lua flags=allow-cross-slot-keys,allow-oom
-- Hides the states of the next series from the release of format 1, which then writes to them no more.
-- Returns each one's id and state. When none is left, it moves the partition's other indexes.
local old, new, count = ARGV[2], ARGV[3], tonumber(ARGV[4])
local reply = {}

local function rename(key, new_key)
  if call('EXISTS', key) == 1 then call('RENAME', key, new_key) end
end

for _, id in ipairs(call('ZRANGE', new .. 'unmoved', 0, count - 1)) do
  rename(old .. 's' .. id, old .. 'z' .. id)
  reply[#reply + 1] = { id, call('GET', old .. 'z' .. id) or '' }
end
if #reply == 0 then
  for _, index in ipairs({ 'changed', 'worst', 'anomalous' }) do rename(old .. index, new .. index) end
end
return reply
