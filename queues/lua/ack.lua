-- Stands alone.
-- Ends the leases of finished messages. ARGV: the namespace, then their tokens.
redis.call('HDEL', ARGV[1] .. 'held', unpack(ARGV, 2))
redis.call('ZREM', ARGV[1] .. 'leases', unpack(ARGV, 2))
