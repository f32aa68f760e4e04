"""One model call, made under the fleet's limits and the budgets above it."""

import json
import random
from collections import deque
from dataclasses import asdict, dataclass
from typing import Any

from ..queues.durations import millis, seconds
from ..queues.errors import DefinitionError
from ..queues.payloads import dump
from .attempt import Abandoned, job_info, resolve
from .errors import BudgetExceeded, ModelError, ModelRefusal, ReplyTruncated
from .flow import Flow, Park
from .listeners import notify
from .models import Grade, Model, RateLimit, pick
from .prompts import ModelBusy, Prompt, Reply, RequestedCall
from .provider import estimate_tokens, prepare

SERVER_ERRORS, REFUSALS = 6, 30
LONG_REPLY = 16_000  # tokens that a budget allows for, until it has seen some replies


def backoff(failures: int, first: float, most: float) -> float:
    return min(first * 2.0 ** min(failures - 1, 30), most) * random.uniform(0.5, 1)


def choose(flow: Flow, wanted: Model | Grade | None) -> Model:
    grade = wanted if isinstance(wanted, Grade) else Grade.MEDIUM
    own = wanted if isinstance(wanted, Model) else None
    model = pick(flow.host.model or own or flow.host.models(flow.ensemble, flow.scope), grade)
    if model is None:
        raise ModelError(f"{flow.job['name']!r} needs a model. Give its ensemble one, or call with_model(...).")
    return model


@dataclass(frozen=True)
class ModelCall:
    flow: Flow
    model: Model
    limit: RateLimit | None = None
    stream: bool = False

    def attempt(self, prompt: Prompt, again: bool) -> str | Park:
        """Returns the reply as it is journalled, or what to wait for. `again` means it replaces a reply."""
        flow, need = self.flow, self._need(prompt)
        prepare(self.model)
        if refusal := flow.broker.call("acquire", token=flow.token, need=need).get("refusal"):
            return self._refused(refusal, need)
        try:
            reply = self._complete(prompt, again)
        except ModelBusy as busy:
            return self._later(busy, need)
        flow.memo.pop("busy", None)
        flow.usage = {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cost": self.model.price._of(reply.input_tokens, reply.output_tokens) if self.model.price else 0,
            "model_calls": 1,
        }
        if reply.ending == "length":
            raise ReplyTruncated(
                f"model {self.model.name!r} was cut off after {reply.output_tokens} tokens. "
                "Raise max_tokens in its params, or ask for less."
            )
        if reply.ending == "refusal":
            raise ModelRefusal(f"model {self.model.name!r} refused: {reply.text or 'its content filter said no'}")
        return dump({"text": reply.text, "calls": [asdict(call) for call in reply.calls]}, "the model's reply")

    def _need(self, prompt: Prompt) -> dict[str, Any]:
        """What the call asks of its gates, as limits.lua describes it."""
        sent, most = estimate_tokens(prompt), self.model._longest_reply
        unknown = 0 if most else LONG_REPLY
        need: dict[str, Any] = {
            "limits": [_gate(key, limit, sent + most) for key, limit in self._limits().items()],
            "tokens": sent + most,
            "capped": bool(most),
            "doubt": {"tokens": sent + unknown},
        }
        if price := self.model.price:
            need["cost"], need["doubt"]["cost"] = price._of(sent, most), price._of(sent, unknown)
        return need

    def _limits(self) -> dict[str, RateLimit | None]:
        """Even with no limit a call passes its model's gate, which a 429 closes for the whole fleet."""
        model, task = self.model, self.flow.job["name"]
        key = (model.rate_limit and model.rate_limit.key) or f"{model._server}/{model.name}"
        if not self.limit:
            return {key: model.rate_limit}
        if self.limit.key == key and self.limit != model.rate_limit:
            raise DefinitionError(
                f"task {task!r} and model {model.name!r} have different limits with the key {key!r}. "
                "Give the task's its own key, or none."
            )
        return {self.limit.key or f"{self.flow.ensemble.name}.{task}": self.limit, key: model.rate_limit}

    def _refused(self, refusal: dict[str, Any], need: dict[str, Any]) -> Park:
        kind, _, key = refusal["gate"].partition(" ")
        if kind == "lease":
            raise Abandoned
        if "budget" not in refusal:
            return Park(f"the rate limit {key}" if kind == "limit" else "calls in flight under its budget", need=need)
        budget, spent, expected = refusal["budget"], refusal["spent"], refusal["expected"]
        if "cost" in budget and "cost" not in need:
            raise BudgetExceeded(
                f"{refusal['name']!r} has a budget in money, but model {self.model.name!r} has no price. Give it one."
            )
        measure = max(budget, key=lambda each: (spent[each] + expected[each]) / budget[each])
        used, allowed, more = (_amount(each[measure], measure) for each in (spent, budget, expected))
        raise BudgetExceeded(
            f"{refusal['name']!r} has spent {used} of its budget of {allowed} in {measure}, and the next call "
            f"may take {more}. Raise the budget, and retry the job."
        )

    def _later(self, busy: ModelBusy, need: dict[str, Any]) -> Park:
        counts = self.flow.memo.setdefault("busy", [0, 0])
        counts[busy.limited] += 1
        if counts[False] >= SERVER_ERRORS or counts[True] >= REFUSALS:
            del self.flow.memo["busy"]
            raise ModelBusy(f"model {self.model.name!r} failed {sum(counts)} times in a row: {busy}")
        delay = millis(backoff(counts[busy.limited], 0.5, 30) if busy.after is None else busy.after)
        if not busy.limited:
            return Park(f"a retry, after: {busy}", delay=delay)
        key = need["limits"][-1]["key"]
        return Park(f"the rate limit {key}", need=need, pause={"key": key, "delay": delay})

    def _complete(self, prompt: Prompt, again: bool) -> Reply:
        if not self.stream:
            return resolve(self.model._complete(prompt, None), "models")
        flow, pieces, told = self.flow, deque[str](), [0]

        def tell(what: str, **detail: Any) -> None:
            told[0] += 1
            detail["attempt"] = job_info().attempt
            flow.broker.call("tell", token=flow.token, what=what, detail=detail, serial=told[0])
            notify(flow.ensemble, flow.job, what, detail)

        def pass_on() -> None:
            if text := "".join(pieces.popleft() for _ in range(len(pieces))):
                tell("token", text=text.encode(errors="replace").decode())

        # An attempt's first stream replaces whatever the attempt before it had begun.
        attempt = job_info().attempt
        tell("stream_started", restarted=again or "busy" in flow.memo or attempt > flow.memo.get("streamed", 1))
        flow.memo["streamed"] = attempt
        try:
            return resolve(self.model._complete(prompt, pieces.append), "models", pass_on)
        finally:
            pass_on()


def _gate(key: str, limit: RateLimit | None, tokens: int) -> dict[str, Any]:
    if limit is None:
        return {"key": key}
    if limit.tokens and tokens > limit.tokens:
        raise ModelError(
            f"a call of about {tokens:,} tokens can never fit the limit of {limit.tokens:,} on {key!r}. "
            "Shorten the prompt, lower max_tokens or raise the limit."
        )
    gate = {**vars(limit), "key": key, "per": max(1, millis(seconds(limit.per, "per")))}
    return {name: value for name, value in gate.items() if value is not None}


def _amount(value: float, measure: str) -> str:
    return f"{value:,.0f}" if measure == "tokens" else f"{value:,.6g}"


def journalled(text: str) -> Reply:
    stored = json.loads(text)
    return Reply(stored["text"], [RequestedCall(**call) for call in stored["calls"]])
