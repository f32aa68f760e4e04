"""`durable`, which makes a tool of an agent."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_ai import AgentRunResult, DeferredToolRequests, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from ..orchestration import structured
from ..orchestration.calling import call
from ..orchestration.definitions.checks import set_fields
from ..orchestration.definitions.model import Price, RateLimit
from ..orchestration.definitions.review import Review
from ..orchestration.definitions.tool import Doer, FunctionTool, Tool, details_of
from ..orchestration.errors import InvalidInput
from ..orchestration.execution.doers import DoerContext
from ..queues.durations import Duration
from ..queues.errors import DefinitionError
from ..queues.payloads import dump
from . import approvals, signatures
from .capability import Durability
from .runs import AgentRun, Terms, perform_call
from .signatures import Messages
from .tool_calls import StoredCall


def durable(
    agent: AbstractAgent[Any, Any],
    *,
    rate_limit: RateLimit | None = None,
    price: Price | None = None,
    deps: Callable[..., Any] | None = None,
    history: bool = False,
    usage_limits: UsageLimits | None = None,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    retries: int = 0,
    timeout: Duration | None = None,
    review: Review | None = None,
    limits: Sequence[RateLimit] = (),
) -> Tool[..., Any]:
    """A tool that runs the agent on a prompt, with each model call and tool call as a step.

    `rate_limit` and `price` are those of its model. `deps` makes its deps in each worker, and its parameters become
    the tool's. `retries` and `timeout` apply to the run, and to each of its tool calls. `review` and `limits`
    apply to the run.
    """
    durability = _durability_of(agent)
    name = name or durability.name
    owner = f"agent {name!r}"
    for option, value, kind in (("rate_limit", rate_limit, RateLimit), ("price", price, Price)):
        if value is not None and not isinstance(value, kind):
            raise DefinitionError(f"the {option} of {owner} is of type {type(value).__name__}. Give a {kind.__name__}.")
    make_deps = signatures.deps_maker(agent, deps, owner)
    deps_parameters = signatures.deps_parameters(make_deps, owner)
    options: dict[str, Any] = {"read_only": read_only, "retries": retries, "timeout": timeout}
    function = _function_of_call(durability, make_deps)
    set_fields(function, __signature__=signatures.signature_of_call(deps_parameters))
    call_tool: Tool[..., Any] = FunctionTool(function, name=f"{name}.tools", **options)

    body = _body_of_run(agent, Terms(agent, call_tool, rate_limit, price), make_deps, usage_limits)
    set_fields(body, __signature__=signatures.signature_of_run(agent, deps_parameters, history))
    description = description or agent.description or f"Ask the agent {name}."
    made: Tool[..., Any] = Doer(body, name=name, description=description, review=review, limits=limits, **options)
    set_fields(made, _details=replace(details_of(made), parts=[call_tool]))
    return made


def _durability_of(agent: object) -> Durability:
    if not isinstance(agent, AbstractAgent):
        raise DefinitionError(f"durable was given a {type(agent).__name__}. Give an Agent of pydantic-ai.")
    if durability := Durability.from_agent(agent):
        return durability
    raise DefinitionError(f"agent {agent.name!r} cannot be made durable. Make it with capabilities=[Durability()].")


def _function_of_call(durability: Durability, make_deps: Callable[..., Any]) -> Callable[..., Any]:
    operations = durability.get_durable_operation_backend().operations

    def call_function(_operation: str, _call: StoredCall, **arguments: Any) -> object:
        if _operation not in operations:
            raise DefinitionError(
                f"the toolset of {_call.name!r} is gone, or has another id. Restore it, and retry the job."
            )
        return call(perform_call, operations[_operation], _call, call(make_deps, **arguments))

    return call_function


def _body_of_run(
    agent: AbstractAgent[Any, Any], terms: Terms, make_deps: Callable[..., Any], usage_limits: UsageLimits | None
) -> Callable[..., Any]:
    # The underscore keeps the context's name apart from those of the deps function's parameters.
    async def run_agent(_ctx: DoerContext, prompt: str, history: Messages | None = None, **arguments: Any) -> object:
        deps = call(make_deps, **arguments)

        async def run(*prompt: str, **options: Any) -> AgentRunResult[Any]:
            # pydantic-ai would make a new id in each replay.
            options |= {"deps": deps, "usage_limits": usage_limits, "run_id": str(_ctx.uuid())}
            return await AgentRun(_ctx, terms, arguments).drive(partial(agent.run, *prompt, **options))

        result = await run(prompt, message_history=_read_history(history or []))
        while isinstance(result.output, DeferredToolRequests):
            decided = await approvals.decide(_ctx, result.output)
            result = await run(message_history=result.all_messages(), deferred_tool_results=decided, usage=result.usage)
        if history is None:
            return result.output
        messages = ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json")
        return {"output": result.output, "messages": messages}

    return run_agent


def _read_history(history: Messages) -> list[ModelMessage]:
    try:
        return ModelMessagesTypeAdapter.validate_json(dump(history, "the history"))
    except ValidationError as error:
        problems = structured.explain(error)
        raise InvalidInput(f"the history is not the `messages` of an earlier turn: {problems}") from None
