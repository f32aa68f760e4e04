"""Commands about tenants, their usage and pauses."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal

import click

from ..monitoring.phrases import counted
from ..queues.budgets import Budget
from ..queues.labels import check_tenant
from ..queues.tenants import UNCHANGED, Paused, Tenant, TenantSettings, Unchanged
from ..queues.usage import DailyUsage, UsageFilter
from .display import fields_of, say, show_json, show_table
from .options import F, broker_option, json_option, open_link, text


def _capacity(given: str | None) -> int | Unchanged | None:
    if given is None:
        return UNCHANGED
    if given == "none":
        return None
    if not given.isdecimal():
        raise click.BadParameter(f"{given!r} is not a whole number, nor 'none'.", param_hint="--capacity")
    return int(given)


def _budget(
    tokens: int | None, cost: float | None, per: Literal["day", "month"] | None, remove: bool
) -> Budget | Unchanged | None:
    if (tokens, cost, per) == (None, None, None):
        return None if remove else UNCHANGED
    if remove or per is None or (tokens, cost) == (None, None):
        raise click.UsageError("Give --per with --budget-tokens, --budget-cost or both; or give --no-budget alone.")
    return Budget(tokens, cost, per)


@click.command()
@click.argument("name", required=False, type=text)
@click.option(
    "--weight", type=float, help="Set the tenant's share of busy workers, relative to others'. It begins as 1."
)
@click.option("--capacity", metavar="N|none", help="Set how many messages the tenant may have waiting.")
@click.option("--budget-tokens", type=int, metavar="N", help="Set a budget in tokens, in place of any other.")
@click.option("--budget-cost", type=float, metavar="AMOUNT", help="Set a budget in money, in place of any other.")
@click.option("--per", type=click.Choice(["day", "month"]), help="The period of that budget, in UTC.")
@click.option("--no-budget", is_flag=True, help="Remove the tenant's budget.")
@json_option
@broker_option
def tenants(
    name: str | None,
    weight: float | None,
    capacity: str | None,
    budget_tokens: int | None,
    budget_cost: float | None,
    per: Literal["day", "month"] | None,
    no_budget: bool,
    as_json: bool,
) -> None:
    """List the tenants that have settings, a pause or work; or show or change the tenant NAME."""
    budget = _budget(budget_tokens, budget_cost, per, no_budget)
    settings, link = TenantSettings(UNCHANGED if weight is None else weight, _capacity(capacity), budget), open_link()
    if settings.given():
        if name is None:
            raise click.UsageError("a setting is given, but no tenant. Give its NAME.")
        link.set_tenant(check_tenant(name), settings)
    found = [tenant for tenant in link.tenants() if name in (None, tenant.name)]
    if as_json:
        return show_json([fields_of(tenant) for tenant in found])
    whom = "No tenant has" if name is None else f"The tenant {name!r} has no"
    show_table(
        ["Tenant", "Weight", "Capacity", "Budget", "Waiting", "Running", "Paused"],
        map(_row, found),
        f"{whom} settings, pause, or queued or running step.",
    )


def _row(tenant: Tenant) -> list[object]:
    paused = "yes" if tenant.paused else None
    budget = _budget_in_words(tenant.budget) if tenant.budget else None
    return [tenant.name, f"{tenant.weight:g}", tenant.capacity, budget, tenant.waiting, tenant.running, paused]


def _budget_in_words(budget: Budget) -> str:
    amounts = [counted(budget.tokens, "token")] if budget.tokens else []
    if budget.cost:
        amounts.append(f"a cost of {budget.cost:,.10g}")
    return f"{' and '.join(amounts)} a {budget.per}"


_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option("--tenant", type=text, metavar="NAME", help="Only this tenant's.")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day, in UTC.")
@json_option
@broker_option
def usage(tenant: str | None, since: datetime | None, until: datetime | None, as_json: bool) -> None:
    """Show model calls, tokens and cost, by day, tenant and model. They are kept for 400 days."""
    rows = open_link().usage(UsageFilter(tenant, since.date() if since else None, until.date() if until else None))
    if as_json:
        return show_json(rows)
    headings = ["Day", "Tenant", "Model", "Calls", "Input tokens", "Output tokens", "Cost"]
    show_table(headings, map(_usage_row, rows), "Nothing was used.")


def _usage_row(row: DailyUsage) -> list[object]:
    counts = [f"{count:,}" for count in (row.model_calls, row.input_tokens, row.output_tokens)]
    return [row.day, row.tenant, row.model, *counts, f"{row.cost:,.4f}"]


def _what_to_pause(command: F) -> F:
    queue: Callable[[F], F] = click.option("--queue", type=text, metavar="NAME", help="A queue, or an ensemble's own.")
    tenant: Callable[[F], F] = click.option("--tenant", type=text, metavar="NAME", help="A tenant.")
    return queue(tenant(command))


def _in_words(what: Paused) -> str:
    queue = f"queue {what.queue!r}"
    if what.tenant is None:
        return f"The {queue}"
    return f"The tenant {what.tenant!r}" + (f", in the {queue}," if what.queue else "")


@click.command()
@_what_to_pause
@json_option
@broker_option
def pause(queue: str | None, tenant: str | None, as_json: bool) -> None:
    """Start no more steps of a queue, of a tenant, or of a tenant in one queue.

    Steps that are running finish, and submissions are accepted.
    """
    what = Paused(queue, tenant)
    changed = open_link().set_paused(what, True)
    if as_json:
        return show_json({"changed": changed})
    say(f"{_in_words(what)} {'is paused' if changed else 'was paused already'}.")


@click.command()
@_what_to_pause
@json_option
@broker_option
def resume(queue: str | None, tenant: str | None, as_json: bool) -> None:
    """End the pause that was made with the same options."""
    what = Paused(queue, tenant)
    changed = open_link().set_paused(what, False)
    if as_json:
        return show_json({"changed": changed})
    if changed:
        return say(f"{_in_words(what)} is resumed.")
    say(f"{_in_words(what)} has no pause of just that kind. `ensemble queues` lists those that there are.")
