-- One job's budget as a gate (see limits.lua). The job, its owner, keeps what it has spent (usage),
-- what calls in flight have reserved (held), and the most by which a call has passed its estimate (excess).
local Budgets = {}
do
  local MEASURES = {'tokens', 'cost'}

  function Budgets.spent(owner)
    local usage = owner.usage or NONE
    return {tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0), cost = usage.cost or 0}
  end

  local function excess(owner, measure) return (owner.excess or NONE)[measure] or 0 end

  function Budgets.expected(owner, need, measure) return (need[measure] or 0) + excess(owner, measure) end

  -- A few short replies say little about the next, so a call reserves far more than it is expected to
  -- use, and less as evidence grows. That only narrows how many fly at once: it refuses none.
  local function reservation(owner, need, measure)
    local doubt = ((need.doubt or NONE)[measure] or 0) / math.sqrt(1 + ((owner.usage or NONE).model_calls or 0))
    return (need[measure] or 0) + max(2 * excess(owner, measure), doubt)
  end

  function Budgets.exhausted(owner, need)
    local spent = Budgets.spent(owner)
    for measure, most in pairs(owner.budget) do
      if not need[measure] or spent[measure] + Budgets.expected(owner, need, measure) > most then return true end
    end
  end

  function Budgets.wait(owner, need)
    if not owner.held then return nil end
    local spent = Budgets.spent(owner)
    for measure, most in pairs(owner.budget) do
      if spent[measure] + owner.held[measure] + reservation(owner, need, measure) > most then return math.huge end
    end
  end

  function Budgets.take(owner, need)
    local share, held = {id = owner.id}, owner.held or {calls = 0, tokens = 0, cost = 0}
    owner.held, held.calls = held, held.calls + 1
    for _, measure in ipairs(MEASURES) do
      share[measure] = reservation(owner, need, measure)
      held[measure] = held[measure] + share[measure]
    end
    Records.save(owner)
    return share
  end

  function Budgets.settle(share, need, used)
    local owner = Records.get(share.id)
    if not (owner and owner.held) then return end
    local held, most = owner.held, {}
    for _, measure in ipairs(MEASURES) do
      held[measure] = max(0, held[measure] - share[measure])
      most[measure] = max(excess(owner, measure), used and used[measure] - (need[measure] or 0) or 0)
    end
    held.calls = held.calls - 1
    owner.held, owner.excess = held.calls > 0 and held or nil, most
    Records.save(owner)
  end
end
