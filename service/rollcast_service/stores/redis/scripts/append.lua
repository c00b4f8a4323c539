#!lua flags=allow-cross-slot-keys
-- Appends the writes that need no merging. Returns the series created, then the indexes of the other writes.
local writes, write_id, room, for_sweep, zone = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5] == '1', ARGV[6]
local read, pack, sub, find = struct.unpack, struct.pack, string.sub, string.find
local VALUE_ENTRY = 27
local reply, changed = { 0 }, {}

local function knows(state, texts)
  for token in string.gmatch(texts, '%S+') do
    if not find(state, token, VALUE_ENTRY, true) then return false end
  end
  return true
end

-- Each size, with the room of one more point for the string's header, is a power of two.
local function allocate(key, points, limit)
  local slots = 1
  while slots * 16 < #points do slots = 2 * slots + 1 end
  slots = math.min(slots, limit)
  write_column(key, slots, points)
  return #points / 16, slots
end

local function append(token, limit, partition, id, column, texts, points)
  local count = #points / 16
  if count > limit then return false end
  local state_key, key = partition .. 's' .. id, partition .. 'p' .. column .. '\0' .. id
  local last = read('<i8', points, #points - 15)
  local state = call('GET', state_key)
  if not state then
    if column ~= '' or reply[1] >= room then return false end
    call('ZADD', partition .. 'ids', '0', id)
    clear_series(partition, id)
    call('SET', state_key, write_id .. write_id .. pack('<Hc8dI4I4', 1, token, last, allocate(key, points, limit)) .. zone)
    reply[1] = reply[1] + 1
    return true
  end

  local entry = find(state, token, VALUE_ENTRY, true)
  if not entry then return false end
  local newest, length, slots = read('<dI4I4', state, entry + 8)
  if length == 0 or length + count > limit or read('<i8', points) <= newest then return false end
  if column ~= '' then
    local newest_value, values = read('<dI4', state, VALUE_ENTRY + 8)
    if (values > 0 and last > newest_value) or not knows(state, texts) then return false end
  end
  if length + count > slots then
    length, slots = allocate(key, call('GETRANGE', key, '0', length * 16 - 1) .. points, limit)
  elseif call('SETRANGE', key, length * 16, points) > slots * 16 then
    length = length + count
  else -- the key had been evicted
    length, slots = allocate(key, points, limit)
  end
  call('SETRANGE', state_key, '12', write_id .. sub(state, 25, entry + 7) .. pack('<dI4I4', last, length, slots))
  return true
end

local at, index = 1, 0
while at <= #writes do
  local token, limit, partition, id, column, texts, points
  token, limit, partition, id, column, texts, points, at = read('<c8I4Bc0Hc0Hc0I4c0I4c0', writes, at)
  if not append(token, limit, partition, id, column, texts, points) then
    reply[#reply + 1] = index
  elseif for_sweep then
    local ids = changed[partition]
    if ids then ids[#ids + 1] = id else changed[partition] = { id } end
  end
  index = index + 1
end

for partition, ids in pairs(changed) do mark_changed(partition, unpack(ids)) end
return reply
