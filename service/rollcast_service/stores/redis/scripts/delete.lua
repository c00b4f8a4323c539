#!lua flags=allow-cross-slot-keys,allow-oom
-- Deletes each series whose revision is still the expected one. Returns 1 or 0 for each.
local reply, start = {}, 2
while start <= #ARGV do
  local partition, id, expected, features = unpack(ARGV, start, start + 3)
  local state_key, last = partition .. 's' .. id, start + 3 + features
  local applies = call('GETRANGE', state_key, '0', '23') == expected
  if applies then
    for at = start + 4, last do
      call('DEL', partition .. 'p' .. ARGV[at] .. '\0' .. id, partition .. 'h' .. ARGV[at] .. '\0' .. id)
    end
    clear_series(partition, id)
    call('DEL', state_key)
    call('SREM', partition .. 'changed', id)
    call('ZREM', partition .. 'ids', id)
  end
  reply[#reply + 1] = applies and 1 or 0
  start = last + 1
end
return reply
