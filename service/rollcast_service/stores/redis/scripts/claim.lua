#!lua flags=allow-cross-slot-keys,allow-oom
-- Pops changed series from the partitions, in order. Returns how many partitions it emptied, then the ids.
local partitions, wanted, reply = ARGV[2], tonumber(ARGV[3]), { 0 }
redis.set_repl(redis.REPL_NONE)
for partition in string.gmatch(partitions, '%S+') do
  for _, id in ipairs(call('SPOP', partition .. 'changed', wanted - #reply + 1)) do
    reply[#reply + 1] = id
  end
  if #reply > wanted then break end
  reply[1] = reply[1] + 1
end
return reply
