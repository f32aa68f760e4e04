"""The `limits=` of a definition or a Celery task, and what they ask of the broker for one call."""

from collections.abc import Sequence

from ...queues.durations import millis, seconds
from ...queues.errors import DefinitionError
from ...queues.key_templates import Arguments, check_key, fill_key, names_in
from ...queues.records import Amounts, Limit, Need, Span
from ..errors import InvalidInput
from .checks import check_list
from .model import RateLimit


def check_limits(limits: object, owner: str) -> tuple[RateLimit, ...]:
    """A checked copy of a definition's limits."""
    checked: tuple[RateLimit, ...] = check_list(limits, RateLimit, owner, "limits", "RateLimit")
    keys = [limit.key for limit in checked if limit.key]
    for key in keys:
        check_key(key)
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise DefinitionError(f"{owner} has two limits with the key {twice[0]!r}. Give each its own key.")
    return checked


def check_key_names(keys: Sequence[str | None], parameters: Sequence[str], owner: str) -> None:
    """Refuse a key that no call of a function could fill."""
    for key in filter(None, keys):
        if missing := [name for name in names_in(key) if name not in (*parameters, "tenant")]:
            raise DefinitionError(
                f"{owner} has the key {key!r}, but no parameter named {missing[0]!r}. "
                "Add it, or write {{name}} for braces that are meant literally."
            )


def stored_limit(limit: RateLimit, key: str) -> Limit:
    """A limit as the broker takes it, under its filled key."""
    template = limit.key if limit.key and names_in(limit.key) else None
    per = max(1, millis(seconds(limit.per, "per")))
    return Limit(key, limit.requests, limit.tokens, limit.concurrent, per, template)


def need_of(limits: Sequence[RateLimit], name: str, arguments: Arguments, tenant: str | None, span: Span) -> Need:
    """What one call needs. A limit with no key belongs to `name`, which names its definition in the whole fleet."""
    by_key: dict[str, Limit] = {}
    for place, limit in enumerate(limits, 1):
        key = fill_key(limit.key, arguments, tenant, repr(name), InvalidInput) if limit.key else f"{name}#{place}"
        by_key.setdefault(key, stored_limit(limit, key))
    # All calls pass their gates in one order, the narrow ones first, so that one busy key holds up no shared line.
    ordered = sorted(by_key.values(), key=lambda each: (each.template is None, each.key))
    return Need(ordered, tokens=0, doubt=Amounts(), span=span)
