#!lua flags=allow-oom
-- Records the format and the capacity, unless a later release has. Returns both as they then stand.
local format, at_least, lower = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3] == '1'
local found = redis.call('HMGET', KEYS[1], 'format', 'capacity')
local found_format, capacity = tonumber(found[1]) or format, tonumber(found[2]) or 0
if found_format <= format and (at_least > capacity or lower) then
  capacity = at_least
  redis.call('HSET', KEYS[1], 'format', format, 'capacity', capacity)
end
return { found_format, capacity }
