#!lua flags=allow-cross-slot-keys
-- A script that does not declare itself read-only is refused whenever a write would be: out of memory, or of disk.
return 1
