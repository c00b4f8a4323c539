#!lua flags=allow-cross-slot-keys,allow-oom
-- Changes a setting if it is still the old one, where an empty one is not recorded. Returns 1 or 0.
local key, format, name, old, new = unpack(ARGV, 2)
if (call('HGET', key, name) or '') ~= old then return 0 end
if new == '' then call('HDEL', key, name) else call('HSET', key, name, new) end
call('HSETNX', key, 'format', format)
return 1
