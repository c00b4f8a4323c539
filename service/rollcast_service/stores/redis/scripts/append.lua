#!lua flags=allow-cross-slot-keys
-- Appends the writes that need no merging. Returns the series created, then the indexes of the other writes.
local writes, write_id, capacity, room = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local call, read, pack, sub, find = redis.call, struct.unpack, struct.pack, string.sub, string.find
local VALUE_ENTRY = 27
local reply, changed, for_sweep = { 0 }, {}, ARGV[5] == '1'

local function knows(state, texts)
  for token in string.gmatch(texts, '%S+') do
    if not find(state, token, VALUE_ENTRY, true) then return false end
  end
  return true
end

local function append(partition, token, id, column, texts, points)
  local size, count = column == '' and capacity or 2 * capacity, #points / 16
  if count > size then return false end
  local state_key, ring_key = partition .. 's' .. id, partition .. 'r' .. column .. '\0' .. id
  local last = read('<i8', points, #points - 15)
  local state = call('GET', state_key)
  if not state then
    if column ~= '' or reply[1] >= room then return false end
    call('ZADD', partition .. 'ids', '0', id)
    call('SETRANGE', ring_key, size * 16 - 1, '\0')
    call('SETRANGE', ring_key, '0', points)
    call('SET', state_key, write_id .. write_id .. pack('<Hc8dI4I4', 1, token, last, size, count))
    reply[1] = reply[1] + 1
    return true
  end

  local entry = find(state, token, VALUE_ENTRY, true)
  if not entry then return false end
  local newest, ring_size, written = read('<dI4I4', state, entry + 8)
  if ring_size ~= size or read('<i8', points) <= newest then return false end
  if column ~= '' then
    local newest_value, has_values = read('<dI4', state, VALUE_ENTRY + 8)
    if (has_values > 0 and last > newest_value) or not knows(state, texts) then return false end
  end
  local head = written % size
  if head + count <= size then
    call('SETRANGE', ring_key, head * 16, points)
  else
    call('SETRANGE', ring_key, head * 16, sub(points, 1, (size - head) * 16))
    call('SETRANGE', ring_key, '0', sub(points, (size - head) * 16 + 1))
  end
  written = written + count
  if written >= 2 * size then written = written - size end
  call('SETRANGE', state_key, '12', write_id .. sub(state, 25, entry + 7) .. pack('<dI4I4', last, size, written))
  return true
end

local at, index = 1, 0
while at <= #writes do
  local partition, token, id, column, texts, points
  partition, token, id, column, texts, points, at = read('<c7c8Hc0Hc0I4c0I4c0', writes, at)
  if not append(partition, token, id, column, texts, points) then
    reply[#reply + 1] = index
  elseif for_sweep then
    local ids = changed[partition]
    if ids then ids[#ids + 1] = id else changed[partition] = { id } end
  end
  index = index + 1
end

-- A lost mark costs a later recomputation, so it stays out of the log.
redis.set_repl(redis.REPL_NONE)
for partition, ids in pairs(changed) do
  call('SADD', partition .. 'changed', unpack(ids))
end
return reply
