#!lua flags=allow-cross-slot-keys,allow-oom
-- Looks at the next series of the partitions, in order.
-- Returns how many partitions it finished, where to go on in the next one, and then the ids of the idle series.
local partitions, start, left, written_before = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local reply = { 0, '-' }
for partition in string.gmatch(partitions, '%S+') do
  local ids = call('ZRANGEBYLEX', partition .. 'ids', start, '+', 'LIMIT', '0', left)
  for _, id in ipairs(ids) do
    local written_at = call('GETRANGE', partition .. 's' .. id, '12', '15')
    if written_at == '' then -- its state was evicted, and nothing else would take it off the list
      clear_series(partition, id)
      call('ZREM', partition .. 'ids', id)
    elseif struct.unpack('<I4', written_at) < written_before then
      reply[#reply + 1] = id
    end
  end
  left = left - #ids
  if left == 0 then
    reply[2] = '(' .. ids[#ids]
    break
  end
  reply[1], start = reply[1] + 1, '-'
end
return reply
