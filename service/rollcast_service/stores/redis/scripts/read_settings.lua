#!lua flags=no-writes,allow-cross-slot-keys
return call('HGETALL', ARGV[2])
