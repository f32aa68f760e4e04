"""What the Tenants page says of each tenant."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from ..orchestration.events import moment
from ..queues.broker import Broker
from ..queues.budgets import Budget
from ..queues.tenants import Tenant
from ..queues.usage import DailyUsage, UsageFilter
from . import wording


@dataclass(frozen=True)
class Spending:
    """How much of a budget's tokens, or of its cost, is used in the present period."""

    is_cost: bool
    used: float
    allowed: float
    per: str | None

    def __str__(self) -> str:
        used = wording.cost(self.used) if self.is_cost and self.used else f"{self.used:,.0f}"
        period = "today" if self.per == "day" else "this month"
        return f"{used} of {self.allowed:,.10g} {'in cost' if self.is_cost else 'tokens'} {period}"


@dataclass(frozen=True)
class TenantRow:
    """`share` is its weight out of those of the tenants that compete now. `tokens` and `cost` are this month's."""

    tenant: Tenant
    share: float | None
    tokens: int
    cost: float
    budget: Sequence[Spending]


def read(broker: Broker) -> list[TenantRow]:
    """The tenants that have work, settings or a pause, or that have used a model this month, by name."""
    today = moment(broker.now()).date()
    usage: dict[str, list[DailyUsage]] = defaultdict(list)
    for row in broker.usage(UsageFilter(since=today.replace(day=1))):
        if row.tenant is not None:
            usage[row.tenant].append(row)
    idle = {
        name: Tenant(name, weight=1, capacity=None, budget=None, waiting=0, running=0, paused=False) for name in usage
    }
    tenants = idle | {tenant.name: tenant for tenant in broker.tenants()}
    stopped = {pause.tenant for pause in broker.pauses() if pause.queue is None}
    weights = {
        name: each.weight for name, each in tenants.items() if each.waiting + each.running and name not in stopped
    }
    all_weights = sum(weights.values())
    return [
        TenantRow(
            tenant,
            weights[name] / all_weights if name in weights else None,
            _tokens(usage[name]),
            sum(row.cost for row in usage[name]),
            list(_spending(tenant.budget, usage[name], today)) if tenant.budget else [],
        )
        for name, tenant in sorted(tenants.items())
    ]


def _tokens(usage: Sequence[DailyUsage]) -> int:
    return sum(row.input_tokens + row.output_tokens for row in usage)


def _spending(budget: Budget, this_month: Sequence[DailyUsage], today: date) -> Iterator[Spending]:
    counted = [row for row in this_month if budget.per == "month" or row.day == today]
    if budget.tokens:
        yield Spending(False, _tokens(counted), budget.tokens, budget.per)
    if budget.cost:
        yield Spending(True, sum(row.cost for row in counted), budget.cost, budget.per)
