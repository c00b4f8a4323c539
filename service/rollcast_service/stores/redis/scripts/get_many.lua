#!lua flags=no-writes,allow-cross-slot-keys
-- MGET, which a cluster refuses across slots even where one node holds them all.
local reply = {}
for index = 2, #ARGV do reply[index - 1] = call('GET', ARGV[index]) end
return reply
