-- The tokens of recent steps whose jobs were cancelled, or whose leases lapsed.
return {tokens = call('ZRANGEBYSCORE', NS .. 'stopped', '-inf', '+inf')}
