"""One model call, made under the fleet's limits and the budgets above it, and moved to a fallback in an outage.

Nothing here knows what is sent, or how. The caller gives a function that does that.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from ...queues.commits import AwaitPermit, AwaitTimer, Pause
from ...queues.durations import millis
from ...queues.errors import DefinitionError
from ...queues.key_templates import names_in
from ...queues.logs import warn_now_and_then
from ...queues.operations.permit_operations import LeaseLost, MustWait, OverBudget
from ...queues.records import Amounts, Limit, Need, Usage
from ..attempt import Abandoned
from ..backoff import backoff
from ..definitions.model import Grade, Model, RateLimit, chain_of, cost_of, longest_reply, server_of
from ..definitions.work_limits import stored_limit
from ..errors import BudgetExceeded, ModelError, ModelUnavailable
from ..running.job import RunningJob
from ..running.parking import Park
from .prompts import ModelBusy
from .provider import prepare
from .provider_clients import Access
from .provider_errors import FinalOutage

T = TypeVar("T")

# How many in a row end an attempt. A server that fails may be down, while a 429 only asks for patience.
MOST_SERVER_ERRORS = 6
MOST_429S = 30
# The wait after each, if the server asks for none.
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30
LONG_REPLY = 16_000  # tokens that a budget allows for, until it has seen some replies


def choose_model(running: RunningJob, wanted: Model | Grade | None) -> Model:
    """The model that a job is to call. Raises ModelError if it has none."""
    model = running.catalog.model(running.ensemble, running.scope, wanted or Grade.MEDIUM)
    if model is None:
        raise ModelError(f"{running.call.name!r} needs a model. Give its ensemble one, or call with_model(...).")
    return model


class _Tries:
    """How a call has fared so far. It lives in the job's attempt state, since each try is a delivery of its own."""

    def __init__(self, attempt_state: dict[str, Any]) -> None:
        self._state = attempt_state
        self.any_failed = "busy" in attempt_state
        self.place: int = attempt_state.get("fallback", 0)  # that of the model whose turn it is, among the fallbacks
        self.server_errors, self.rate_limits = attempt_state.get("busy", (0, 0))  # rounds that failed, and 429s

    def save(self) -> None:
        """Keep it for the next delivery."""
        self._state["fallback"] = self.place
        if self.any_failed:
            self._state["busy"] = [self.server_errors, self.rate_limits]

    def forget(self) -> None:
        """The call is over."""
        for name in ("fallback", "busy"):
            self._state.pop(name, None)


@dataclass(frozen=True)
class ModelCall:
    """How a job calls a model: which one, and under which limit of its own. A delivery holds one permit, so it makes
    one try."""

    running: RunningJob
    model: Model
    limit: RateLimit | None = None
    writes_tokens: bool = True  # False for embeddings, where the input is all that counts

    @property
    def has_failed(self) -> bool:
        """Whether this call has been tried before."""
        return _Tries(self.running.attempt_state).any_failed

    def attempt(self, input_tokens: int, send: Callable[[Model, Access], T]) -> T | Park:
        """Try the call, whose input is about so long. Returns what `send` does, or what to wait for first.

        `send` gets the model whose turn it is. It calls `charge`, and raises ModelBusy if another try may work.
        """
        running, tries, chain = self.running, _Tries(self.running.attempt_state), chain_of(self.model)
        last = len(chain) - 1  # It has no breaker, since there is nowhere to go from it.
        tries.place = min(tries.place, last)
        while tries.place < last and running.broker.is_passed_over(running.lease, _name_in_fleet(chain[tries.place])):
            tries.place += 1
            tries.save()
            if running.job.lease and running.job.lease.has_permit:
                return Park()  # The permit is for the model that was passed over, and the commit gives it back.
        model, has_next = chain[tries.place], tries.place < last
        access = Access.of(model)
        prepare(access)
        at_model = replace(self, model=model)
        need = at_model._need(input_tokens, access)
        if wait := at_model._take_permit(need):
            return wait
        try:
            result = send(model, access)
        except (ModelBusy, ModelError) as error:
            busy = _as_busy(error, has_next)
            self._tell_breaker(model, has_next, is_outage=busy is not None and busy.is_outage)
            if busy:
                tries.any_failed = True
                return _move_on(tries, busy) if busy.is_outage and has_next else self._wait_after(tries, busy, need)
            tries.forget()
            if isinstance(error, FinalOutage):
                raise ModelError(str(error)) from None
            raise
        self._tell_breaker(model, has_next, is_outage=False)
        tries.forget()
        return result

    def charge(self, model: Model, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> None:
        """Say what the call used. The job's commit counts it against limits and budgets."""
        cost = cost_of(model.price, input_tokens, output_tokens, cached_tokens) if model.price else 0
        self.running.usage = Usage(input_tokens, output_tokens, cost, model_calls=1)
        self.running.model_name = model.name

    def _take_permit(self, need: Need) -> Park | None:
        running = self.running
        match running.broker.acquire_permit(running.lease, need):
            case MustWait(limit_key):
                reason = f"the rate limit {limit_key}" if limit_key else "calls in flight under its budget"
                return Park(AwaitPermit(need, reason))
            case OverBudget() as refusal:
                raise self._budget_error(refusal)
            case LeaseLost():
                raise Abandoned
        return None

    def _need(self, sent: int, access: Access) -> Need:
        most = longest_reply(self.model) if self.writes_tokens else 0
        unknown = LONG_REPLY if self.writes_tokens and not most else 0
        limits = self._limits(access, sent + most)
        need = Need(limits, sent + most, doubt=Amounts(tokens=sent + unknown), covers_reply=not unknown)
        if price := self.model.price:
            need.cost, need.doubt.cost = cost_of(price, sent, most), cost_of(price, sent, unknown)
        return need

    def _limits(self, access: Access, tokens: int) -> list[Limit]:
        """The last is the gate of the call's API key, which a 429 closes for the whole fleet."""
        model, task = self.model, self.running.call.name
        own_key = model.rate_limit and model.rate_limit.key
        key = own_key or _name_in_fleet(model)
        if self.limit and self.limit.key == key and self.limit != model.rate_limit:
            raise DefinitionError(
                f"task {task!r} and model {model.name!r} have different limits with the key {key!r}. "
                "Give the task's its own key, or none."
            )
        gate = Limit(f"{key}#{access.account}" if access.account else key)
        if callable(model.api_key):
            gate.template = f"{key}#{{account}}"  # There may be one for each tenant, which metrics must not show.
        limits = []
        if self.limit:
            of_task = self._for_tenant(self.limit.key or f"{self.running.ensemble.name}.{task}")
            limits.append(_with_amounts(of_task, self.limit, tokens))
        if model.rate_limit:
            of_model = gate if callable(model.api_key) and not own_key else self._for_tenant(key)
            limits.append(_with_amounts(of_model, model.rate_limit, tokens))
        by_key = {each.key: each for each in limits}
        by_key.setdefault(gate.key, gate)  # Unless the model's own limit, which came last, is that gate.
        return list(by_key.values())

    def _for_tenant(self, key: str) -> Limit:
        """Only `{tenant}` is filled, since a model has no arguments. Any other braces are part of the key, as they
        were in release 1.0.0."""
        if others := [name for name in names_in(key) if name != "tenant"]:
            warn_now_and_then(
                f"The key {key!r} of a model's rate_limit is one limit for all calls, since {{{others[0]}}} is not "
                "filled there. To fill it from the inputs, put the limit in the task's limits=."
            )
        filled = key.replace("{tenant}", self.running.call.tenant or "")
        return Limit(filled, template=None if filled == key else key)

    def _budget_error(self, refusal: OverBudget) -> BudgetExceeded:
        owner = refusal.owner_name
        if refusal.budget.cost is not None and self.model.price is None and not refusal.per:
            return BudgetExceeded(
                f"{owner!r} has a budget in money, but model {self.model.name!r} has no price. Give it one."
            )
        spent, expected = asdict(refusal.spent), asdict(refusal.expected)
        budget = {measure: most for measure, most in asdict(refusal.budget).items() if most is not None}
        measure = max(budget, key=lambda each: (spent[each] + expected[each]) / budget[each])
        used, allowed, more = (_amount(each[measure], measure) for each in (spent, budget, expected))
        who, period = (f"the tenant {owner!r}", f" for this {refusal.per}") if refusal.per else (repr(owner), "")
        return BudgetExceeded(
            f"{who} has spent {used} of its budget of {allowed} in {measure}{period}, and the next call "
            f"may take {more}. Raise the budget, and retry the job."
        )

    def _tell_breaker(self, model: Model, has_breaker: bool, is_outage: bool) -> None:
        if has_breaker:
            self.running.broker.tell_breaker(self.running.lease, _name_in_fleet(model), is_outage)

    def _wait_after(self, tries: _Tries, busy: ModelBusy, need: Need) -> Park:
        """What to wait for after a call that may work later. Raises ModelError if too many have failed."""
        if busy.limited:
            tries.rate_limits += 1
        else:
            tries.server_errors += 1
        if tries.server_errors >= MOST_SERVER_ERRORS or tries.rate_limits >= MOST_429S:
            kind = ModelUnavailable if busy.is_outage or busy.limited else ModelError
            who = f"model {self.model.name!r}" + (" and its fallbacks" if tries.place else "")
            tries.forget()
            raise kind(f"{who} failed {tries.server_errors + tries.rate_limits} times in a row: {busy}") from None
        if busy.is_outage:
            tries.place = 0
        tries.save()
        wait = busy.after
        if wait is None:
            in_a_row = tries.rate_limits if busy.limited else tries.server_errors
            wait = backoff(in_a_row, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
        if not busy.limited:
            return Park(AwaitTimer(millis(wait), f"a retry, after: {busy}"))
        key = need.limits[-1].key
        return Park(AwaitPermit(need, f"the rate limit {key}", Pause(key, millis(wait))))


def _move_on(tries: _Tries, outage: ModelBusy) -> Park:
    """The next model takes the call at once, in a delivery of its own."""
    tries.place += 1
    tries.save()
    return Park(AwaitTimer(0, f"a fallback, after: {outage}"))


def _as_busy(error: ModelBusy | ModelError, has_fallback: bool) -> ModelBusy | None:
    """None if no other try could mend the error. A scripted model acts an outage by raising ModelUnavailable."""
    if isinstance(error, ModelUnavailable) or (isinstance(error, FinalOutage) and has_fallback):
        return ModelBusy(str(error))
    return error if isinstance(error, ModelBusy) else None


def _name_in_fleet(model: Model) -> str:
    return f"{server_of(model)}/{model.name}"


def _with_amounts(named: Limit, limit: RateLimit, tokens: int) -> Limit:
    if limit.tokens and tokens > limit.tokens:
        raise ModelError(
            f"a call of about {tokens:,} tokens can never fit the limit of {limit.tokens:,} on {named.key!r}. "
            "Shorten the prompt, lower max_tokens or raise the limit."
        )
    return replace(stored_limit(limit, named.key), template=named.template)


def _amount(value: float, measure: str) -> str:
    return f"{value:,.0f}" if measure == "tokens" else f"{value:,.6g}"
