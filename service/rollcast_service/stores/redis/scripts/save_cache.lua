#!lua flags=allow-cross-slot-keys
-- Saves each cache entry whose series still exists and whose predecessor is still there. Returns 1 or 0 for each.
local heads, reply, at = ARGV[1], {}, 1
local call, read, sub = redis.call, struct.unpack, string.sub
local NO_ENTRY = string.rep('\0', 32)

local function rank(key, id, score)
  if score > 0 then call('ZADD', key, score, id) elseif score == 0 then call('ZREM', key, id) end
end

redis.set_repl(redis.REPL_NONE)
for index = 2, #ARGV do
  local entry, partition, durable_bytes, worst, anomalous, replaces, id, saved = ARGV[index]
  partition, durable_bytes, worst, anomalous, replaces, id, at = read('<c7I4ddc32Hc0', heads, at)
  local cache_key = partition .. 'm' .. id
  local found = call('GETRANGE', cache_key, '0', '31')
  if found == '' and replaces == NO_ENTRY then
    saved = call('GETRANGE', partition .. 's' .. id, '0', '11') == sub(entry, 1, 12)
  else
    saved = found == replaces -- a delete takes the entry too, so this shows that the series is still there
  end
  if saved then
    -- An entry is many times the size of a point, so only its start is logged, and only when a ranking changes.
    if worst >= 0 or anomalous >= 0 then
      redis.set_repl(redis.REPL_ALL)
      call('SET', cache_key, sub(entry, 1, durable_bytes))
      rank(partition .. 'worst', id, worst)
      rank(partition .. 'anomalous', id, anomalous)
      redis.set_repl(redis.REPL_NONE)
    end
    call('SET', cache_key, entry)
  elseif found ~= '' then
    call('SADD', partition .. 'changed', id)
  end
  reply[index - 1] = saved and 1 or 0
end
return reply
