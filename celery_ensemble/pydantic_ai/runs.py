"""One run of a durable agent: what each of pydantic-ai's operations becomes in the job's journal."""

import json
from collections.abc import Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_ai.durable_exec import DurableOperation, durable_unit_scope
from pydantic_ai.exceptions import AgentRunError, FallbackExceptionGroup, UserError
from pydantic_ai.models import Model as AgentModel

from ..orchestration.calling import resolve
from ..orchestration.definitions.model import Price, RateLimit
from ..orchestration.definitions.tool import Tool
from ..orchestration.errors import ModelError, ModelUnavailable
from ..orchestration.execution.doers import DoerContext, running_job_of
from ..orchestration.execution.handles import child_of
from ..orchestration.running.journal import Child
from ..orchestration.running.rewinding import RetryPoint, with_retry_point
from ..orchestration.stored_outputs import value_of
from ..queues.errors import DefinitionError
from ..queues.payloads import dump
from .model_failures import Failure
from .model_steps import FAILURE, RESULT, ModelParams, ModelStep, without_retries
from .steps import Steps, on_this_loop

T = TypeVar("T")
Operation = DurableOperation[Any, Any, Any]
MODEL_CALL = "pydantic-ai.model"  # The name of a model call's note.

# Set for the agent's own code, which is replayed, and not for what its steps do.
current_run: ContextVar["AgentRun | None"] = ContextVar("agent_run", default=None)


@dataclass(frozen=True)
class Terms:
    """What every run of one durable agent has in common."""

    agent: object
    call_tool: Tool[..., Any]  # The job that calls any one of its functions.
    rate_limit: RateLimit | None
    price: Price | None


class AgentRun:
    """`drive` belongs to the job's thread. The agent calls the other methods, on its event loop."""

    def __init__(self, ctx: DoerContext, terms: Terms, arguments: Mapping[str, Any]) -> None:
        self._ctx, self.terms = ctx, terms
        self._running = running_job_of(ctx)
        self._arguments = arguments  # Those from which any worker makes the deps.
        self._steps = Steps(self._running.journal)
        self.model: AgentModel | None = None  # The one that the agent has chosen for its next call.
        # Each model call is one entry of the journal. So if the position is still that after the latest, nothing else
        # has happened since, and the calls that failed in a row are the entries just before it.
        self._position_after_call = 0
        self._failures: list[Failure] = []

    async def drive(self, agent: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run the agent as part of the job, and give its errors the meaning that ours have."""

        async def durably() -> T:
            current_run.set(self)
            return await agent()

        try:
            return await self._steps.drive(durably)
        except UserError as error:
            raise DefinitionError(str(error)) from error
        except (AgentRunError, FallbackExceptionGroup) as error:
            raise self._model_error(error) from error

    def _model_error(self, error: Exception) -> ModelError:
        """If a reply or an error ended the run, a retry asks the model again. Replaying it would only fail again."""
        if self._position_after_call != self._running.journal.position:
            return ModelError(str(error))
        kind = ModelUnavailable if self._failures and all(each.is_outage for each in self._failures) else ModelError
        failure = kind(" Then ".join(each.message for each in self._failures) or str(error))
        before_failures = self._position_after_call - max(len(self._failures), 1)
        return with_retry_point(failure, RetryPoint(before_failures, discard_completed=True))

    async def call_model(self, operation: Operation, params: ModelParams) -> Any:
        """A note, as our own agents' calls are. So neither the history nor the model's settings are stored."""
        model, terms = self.model or params.run_context.model, self.terms
        assert isinstance(model, AgentModel)
        send = on_this_loop(lambda: _perform(operation, without_retries(params, model)))
        step = ModelStep(model, params, send, operation)
        text = await self._steps.note(MODEL_CALL, lambda: step.attempt(self._running, terms.rate_limit, terms.price))
        note, position = json.loads(text), self._running.journal.position
        if RESULT in note or self._position_after_call != position - 1:
            self._failures = []
        self._position_after_call = position
        if FAILURE in note:
            self._failures.append(Failure.model_validate(note[FAILURE]))
            raise self._failures[-1].as_error()
        return operation.result_codec.load(note[RESULT])

    async def call_function(self, name: str, operation: Operation, params: Any) -> Any:
        """A child, so that calls run side by side, on any workers."""
        call = operation.parameter_transport.dump(params)

        def submit() -> Child:
            child = child_of(self._ctx.submit(self.terms.call_tool, _operation=name, _call=call, **self._arguments))
            child.asked.call.name = f"{self._running.call.name}.{call.name}"
            return child

        return operation.result_codec.load(value_of(await self._steps.child(call.key, submit)))

    async def do_once(self, name: str, operation: Operation, params: Any) -> Any:
        """A note, for any other effect. A tool call's id tells apart those of calls that run side by side."""
        ctx = getattr(params, "ctx", None) or params.run_context
        key = f"{name} {ctx.tool_call_id}" if ctx and ctx.tool_call_id else name
        perform = on_this_loop(lambda: _perform(operation, params))

        def effect() -> str:
            return dump(operation.result_codec.dump(resolve(perform())), f"the result of {name}")

        return operation.result_codec.load(json.loads(await self._steps.note(key, effect)))

    async def sleep(self, seconds: float) -> None:
        """A timer, which holds no worker."""
        await self._steps.child("sleep", lambda: child_of(self._ctx.timer(seconds)))


async def _perform(operation: Operation, params: Any) -> Any:
    current_run.set(None)
    with durable_unit_scope():
        return await operation.handler(params)


async def perform_call(operation: Operation, call: object, deps: object) -> object:
    """What the job of one function call does. Returns the result as it is stored."""
    params = operation.parameter_transport.load(call, runtime=deps)
    return operation.result_codec.dump(await _perform(operation, params))
