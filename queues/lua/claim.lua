-- Acknowledges finished messages and leases new ones. args: acks, ask (see claims.lua).
Leases.ack(args.acks)
Timers.advance()
Lanes.flush()
return {claims = Claims.take(args.ask), more = Claims.more}
