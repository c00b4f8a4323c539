#!lua flags=allow-oom
-- Deletes a series' keys, the state's being the first, if the state is still the expected one.
local partition, id, expected = ARGV[1], ARGV[2], ARGV[3]
if redis.call('GET', ARGV[4]) ~= expected then return 0 end
redis.call('DEL', unpack(ARGV, 4))
redis.call('SREM', partition .. 'changed', id)
for _, index in ipairs({ 'ids', 'worst', 'anomalous' }) do
  redis.call('ZREM', partition .. index, id)
end
return 1
