#!lua flags=allow-cross-slot-keys,allow-oom
-- Takes a partition's list of series from format 1. Returns how many are yet to move.
-- The release of that format adds to the list before it creates a series, and fails on the string that is left here.
local old, new = ARGV[2], ARGV[3]
if call('TYPE', old .. 'ids').ok == 'zset' then call('RENAME', old .. 'ids', new .. 'unmoved') end
call('SET', old .. 'ids', 'moved to format 2')
return call('ZCARD', new .. 'unmoved')
