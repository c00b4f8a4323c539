#!lua flags=allow-cross-slot-keys
-- Patches the columns of each series whose revision is still the expected one. Returns 1 or 0 for each.
local PATCH_ARGUMENTS = 6

-- A patch that keeps a column's start cannot be made once the column has been evicted.
local function can_patch(partition, id, first, last)
  for at = first, last, PATCH_ARGUMENTS do
    local column, _, offset = unpack(ARGV, at, at + 2)
    if offset ~= '0' and call('EXISTS', partition .. 'p' .. column .. '\0' .. id) == 0 then return false end
  end
  return true
end

local function patch(partition, id, column, slots, offset, points, sets_history, history)
  local key, history_key = partition .. 'p' .. column .. '\0' .. id, partition .. 'h' .. column .. '\0' .. id
  if offset == '0' then write_column(key, slots, points) else call('SETRANGE', key, offset, points) end
  if history ~= '' then call('SET', history_key, history) elseif sets_history == '1' then call('DEL', history_key) end
end

local reply, start = {}, 2
while start <= #ARGV do
  local partition, id, expected, state, patches = unpack(ARGV, start, start + 4)
  local state_key, first, last = partition .. 's' .. id, start + 5, start + 4 + patches * PATCH_ARGUMENTS
  local applies = call('GETRANGE', state_key, '0', '23') == expected and can_patch(partition, id, first, last)
  if applies then
    call('ZADD', partition .. 'ids', '0', id) -- each time, which mends an index that was evicted
    if expected == '' then clear_series(partition, id) end
    for at = first, last, PATCH_ARGUMENTS do patch(partition, id, unpack(ARGV, at, at + PATCH_ARGUMENTS - 1)) end
    call('SET', state_key, state)
    mark_changed(partition, id)
  end
  reply[#reply + 1] = applies and 1 or 0
  start = last + 1
end
return reply
