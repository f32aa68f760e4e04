-- Ends leases without a commit. args: tokens, which go back in order; died, delay, why, dead, deferred.
for _, token in ipairs(args.tokens) do Leases.release(token, args) end
