-- Goes in front of every script, whose own arguments start at ARGV[2].
local call = redis.call

-- In a cluster, ARGV[1] lists the partitions that the script will use. No key is named just like its partition, and
-- to touch a missing key fails on a slot that is foreign or migrating. So that fails here, before any write.
for partition in string.gmatch(ARGV[1], '%S+') do call('EXISTS', partition) end

-- A new string gets exactly the room that it asks for, where one that grows gets double.
local function write_column(key, slots, points)
  call('DEL', key)
  call('SETRANGE', key, slots * 16, '\0')
  call('SETRANGE', key, '0', points)
end

-- All but the state, the id and the features. A series whose state was evicted has left these behind.
local function clear_series(partition, id)
  call('DEL', partition .. 'p\0' .. id, partition .. 'h\0' .. id, partition .. 'f' .. id, partition .. 'e' .. id)
  call('ZREM', partition .. 'worst', id)
  call('ZREM', partition .. 'anomalous', id)
end

-- A lost mark costs a later recomputation, so it stays out of the log.
local function mark_changed(partition, ...)
  redis.set_repl(redis.REPL_NONE)
  call('SADD', partition .. 'changed', ...)
  redis.set_repl(redis.REPL_ALL)
end
