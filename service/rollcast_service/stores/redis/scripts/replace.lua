#!lua flags=allow-cross-slot-keys
-- Writes to the rings of each series whose state is still the expected one. Returns 1 or 0 for each.
local records, reply, at = ARGV[1], {}, 1
while at <= #records do
  local partition, id, expected, state, writes
  partition, id, expected, state, writes, at = struct.unpack('<c7Hc0I4c0I4c0H', records, at)
  local state_key = partition .. 's' .. id
  local unchanged = (redis.call('GET', state_key) or '') == expected
  if unchanged and expected == '' then redis.call('ZADD', partition .. 'ids', '0', id) end
  for _ = 1, writes do
    local column, size, offset, points
    column, size, offset, points, at = struct.unpack('<Hc0I4I4I4c0', records, at)
    if unchanged then
      local ring_key = partition .. 'r' .. column .. '\0' .. id
      if redis.call('STRLEN', ring_key) ~= size then
        -- A new string gets exactly the room it asks for; one that grows gets double.
        redis.call('DEL', ring_key)
        redis.call('SETRANGE', ring_key, size - 1, '\0')
      end
      redis.call('SETRANGE', ring_key, offset, points)
    end
  end
  if unchanged then
    redis.call('SET', state_key, state)
    redis.call('SADD', partition .. 'changed', id)
  end
  reply[#reply + 1] = unchanged and 1 or 0
end
return reply
