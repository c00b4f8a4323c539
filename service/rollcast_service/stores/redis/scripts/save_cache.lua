#!lua flags=allow-cross-slot-keys
-- Takes each update whose series still exists and whose scorecard follows the stored one. Returns 1 or 0 for each.
local heads, reply, at = ARGV[2], {}, 1
local read, sub = struct.unpack, string.sub

local function rank(key, id, score)
  if score > 0 then call('ZADD', key, score, id) elseif score == 0 then call('ZREM', key, id) end
end

-- `start` is the part of the scorecard that has changed, which is all that goes into the log.
local function save(entry, start, size, worst, anomalous, replaces, partition, id)
  local revision = call('GETRANGE', partition .. 's' .. id, '0', '23')
  local is_current = revision == sub(entry, 1, 24)
  if revision == '' or not (is_current or sub(revision, 1, 12) == sub(entry, 1, 12)) then return 0 end
  if size > 0 then
    local key = partition .. 'e' .. id
    if call('GETRANGE', key, '0', '7') ~= replaces then
      mark_changed(partition, id)
      return 0
    end
    if #start < size then call('SETRANGE', key, '0', start) else call('SET', key, start) end
  end
  rank(partition .. 'worst', id, worst)
  rank(partition .. 'anomalous', id, anomalous)
  if is_current then
    -- An entry is many times the size of a point, and can be computed again.
    redis.set_repl(redis.REPL_NONE)
    call('SET', partition .. 'f' .. id, entry)
    redis.set_repl(redis.REPL_ALL)
  end
  return 1
end

for index = 3, #ARGV, 2 do
  local size, worst, anomalous, replaces, partition, id
  size, worst, anomalous, replaces, partition, id, at = read('<I4ddBc0Hc0Hc0', heads, at)
  reply[#reply + 1] = save(ARGV[index], ARGV[index + 1], size, worst, anomalous, replaces, partition, id)
end
return reply
