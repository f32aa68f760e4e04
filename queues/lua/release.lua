-- Ends leases without a commit. args: acks; tokens, which go back in order; died, delay, why, dead, deferred.
Leases.ack(args.acks)
for _, token in ipairs(args.tokens or NONE) do Leases.release(token, args) end
