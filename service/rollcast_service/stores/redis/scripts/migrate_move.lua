#!lua flags=allow-cross-slot-keys,allow-oom
-- Puts each series' new keys in the place of its old ones, unless another replica has.
local new, start = ARGV[2], 3
while start <= #ARGV do
  local id, old_keys, new_keys = unpack(ARGV, start, start + 2)
  local first_new = start + 3 + old_keys
  local last = first_new + 2 * new_keys - 1
  if call('ZREM', new .. 'unmoved', id) == 1 then
    call('DEL', unpack(ARGV, start + 3, first_new - 1))
    if first_new < last then
      call('MSET', unpack(ARGV, first_new, last))
      call('ZADD', new .. 'ids', '0', id)
    end
  end
  start = last + 1
end
return 1
