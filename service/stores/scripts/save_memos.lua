#!lua flags=allow-cross-slot-keys
-- Saves each memo whose series still exists and whose predecessor is still there. Returns 1 or 0 for each.
local records, reply, at = ARGV[1], {}, 1
local call, sub = redis.call, string.sub

local function rank(key, id, score)
  if score > 0 then call('ZADD', key, score, id) elseif score == 0 then call('ZREM', key, id) end
end

redis.set_repl(redis.REPL_NONE)
while at <= #records do
  local partition, worst, anomalous, id, replaces, memo
  partition, worst, anomalous, id, replaces, memo, at = struct.unpack('<c7ddHc0Bc0I4c0', records, at)
  local stamp, memo_key = call('GETRANGE', partition .. 's' .. id, '0', '23'), partition .. 'm' .. id
  local saved = sub(stamp, 1, 12) == sub(memo, 1, 12) and call('GETRANGE', memo_key, '0', '31') == replaces
  if saved then
    if stamp == sub(memo, 1, 24) then call('SREM', partition .. 'changed', id) end
    -- A memo is many times the size of a point, so it is logged only when a ranking changes.
    local is_logged = worst >= 0 or anomalous >= 0
    if is_logged then redis.set_repl(redis.REPL_ALL) end
    call('SET', memo_key, memo)
    if is_logged then
      rank(partition .. 'worst', id, worst)
      rank(partition .. 'anomalous', id, anomalous)
      redis.set_repl(redis.REPL_NONE)
    end
  end
  reply[#reply + 1] = saved and 1 or 0
end
return reply
