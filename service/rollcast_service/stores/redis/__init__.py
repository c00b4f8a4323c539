"""The store on Redis 7 or later, Valkey, or a cluster of either."""
