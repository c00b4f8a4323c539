#!lua flags=no-writes,allow-cross-slot-keys
-- MGET, which a cluster refuses across slots even where one node holds them all.
local reply = {}
for index, key in ipairs(ARGV) do reply[index] = redis.call('GET', key) end
return reply
