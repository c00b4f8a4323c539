#!lua flags=no-writes,allow-cross-slot-keys
-- Runs one read command on the same index of every partition.
local partitions, command, index, reply = ARGV[1], ARGV[2], ARGV[3], {}
for partition in string.gmatch(partitions, '.......') do
  reply[#reply + 1] = redis.call(command, partition .. index, unpack(ARGV, 4))
end
return reply
