#!lua flags=no-writes,allow-cross-slot-keys
-- Runs one read command on the same index of every partition.
local partitions, command, index, reply = ARGV[2], ARGV[3], ARGV[4], {}
for partition in string.gmatch(partitions, '%S+') do
  reply[#reply + 1] = call(command, partition .. index, unpack(ARGV, 5))
end
return reply
