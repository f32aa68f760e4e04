"""The agent loop: ask the model, run its tool calls as one step, repeat."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..queues.errors import InvalidRequest
from ..queues.payloads import dump
from . import structured
from .doers import Doer, DoerContext
from .errors import InvalidInput, ModelError, ToolError
from .flow import Child, Flow, Origin, Park, mark
from .model_calls import ModelCall, choose, journalled
from .models import Grade
from .prompts import Prompt, Reply, RequestedCall, ToolSpec
from .tools import Tool

MAX_ITERATIONS, CORRECTIONS = 25, 3


@dataclass(frozen=True)
class Offer:
    """Something that a model may call. `submit` takes its arguments as JSON."""

    spec: Callable[[], ToolSpec]
    submit: Callable[[str], Child]


def _callable_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def name_offers(offers: Sequence[tuple[str, Offer]]) -> dict[str, Offer]:
    named: dict[str, Offer] = {}
    for name, offer in offers:
        name = _callable_name(name)
        named[f"{name[:56]}-{len(named) + 1}" if name in named else name] = offer
    return named


def offer_tools(flow: Flow, tools: Sequence[Tool[..., Any]]) -> dict[str, Offer]:
    counts = Counter(each.name for each in tools)

    def offer(each: Tool[..., Any]) -> tuple[str, Offer]:
        name = each.name if counts[each.name] == 1 else f"{getattr(each, 'ensemble', 'local')}-{each.name}"
        return name, Offer(lambda: each._spec(flow.host), lambda text: each._submit(flow, text, True))

    return name_offers([offer(each) for each in tools])


async def converse(
    call: ModelCall,
    messages: list[dict[str, Any]],
    offers: Mapping[str, Offer] | None = None,
    output_type: Any = None,
    max_iterations: int | None = None,
) -> tuple[str, Any, int]:
    """Returns the final text, its typed value, and the number of tool calls."""
    flow, offers, limit = call.flow, offers or {}, max_iterations or MAX_ITERATIONS
    rounds = corrections = tool_calls = 0

    def ask() -> str | Park:
        specs = [replace(offer.spec(), name=name) for name, offer in offers.items()]
        return call.attempt(Prompt(list(messages), specs, output_type), again=corrections > 0)

    while True:
        reply = journalled(await flow.once("model", ask))
        messages.append(_said(reply))
        if reply.calls:
            rounds += 1
            if rounds >= limit:
                raise ModelError(
                    f"{flow.job['name']!r} gave no answer in {limit} model calls (max_iterations); it last asked "
                    f"for {reply.calls[0].name!r}. Raise max_iterations, or narrow the task."
                )
            tool_calls += len(reply.calls)
            started = [_start(offers, each) for each in reply.calls]
            await flow.step()
            for each, child in zip(reply.calls, started, strict=True):
                messages.append({"role": "tool", "tool_call_id": each.id, "content": _result(child)})
            continue
        try:
            return (
                reply.text,
                None if output_type is None else structured.read(reply.text, output_type),
                tool_calls,
            )
        except InvalidInput as error:
            corrections += 1
            if corrections > CORRECTIONS:
                failure = ModelError(f"the reply was still invalid after {CORRECTIONS} corrections: {error}")
                raise mark(failure, Origin(flow.position - 1)) from None
            complaint = f"That reply is not valid:\n{error}\nReply again, with only the corrected JSON."
            messages.append({"role": "user", "content": complaint})


def _said(reply: Reply) -> dict[str, Any]:
    if not reply.calls:
        return {"role": "assistant", "content": reply.text}
    calls = [
        {"id": each.id, "type": "function", "function": {"name": each.name, "arguments": each.arguments}}
        for each in reply.calls
    ]
    return {"role": "assistant", "content": reply.text or None, "tool_calls": calls}


def _start(offers: Mapping[str, Offer], call: RequestedCall) -> Child | str:
    """A child, or what the model got wrong."""
    if call.name not in offers:
        return f"there is no tool {call.name!r}. The tools are: {', '.join(offers) or 'none'}."
    try:
        arguments = json.loads(call.arguments or "{}")
        if not isinstance(arguments, dict):
            return "the arguments must be a JSON object."
        return offers[call.name].submit(dump(arguments, "the arguments"))
    except (json.JSONDecodeError, RecursionError) as error:
        return f"the arguments are not valid JSON: {error}."
    except (InvalidRequest, ToolError) as error:
        return str(error)


def _result(child: Child | str) -> str:
    if isinstance(child, str):
        return f"Error: {child}"
    try:
        return str(child.output()["raw"])
    except ToolError as error:
        return f"Error ({type(error).__name__}): {error}"


async def _quick_question(ctx: DoerContext, question: str, *, context: str = "", grade: Grade = Grade.SMALL) -> str:
    """Ask a model one question, about some text if that is given."""
    prompt = f"{context}\n\n{question}" if context else question
    text, _, _ = await converse(ModelCall(ctx._flow, choose(ctx._flow, grade)), [{"role": "user", "content": prompt}])
    return text


quick_question: Tool[..., str] = Doer(_quick_question, name="quick_question", read_only=True)
