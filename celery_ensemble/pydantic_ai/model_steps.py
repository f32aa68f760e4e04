"""An agent's model call, made by pydantic-ai under the permits, budgets and prices of our own."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from pydantic_ai.durable_exec import DurableOperation, ModelCompactMessagesParams, ModelRequestId, ModelRequestParams
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelAPIError
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ModelResponsePart, TextPart, ToolCallPart
from pydantic_ai.models import Model as AgentModel
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.usage import RequestUsage

from ..orchestration.calling import resolve
from ..orchestration.definitions.model import Model, Price, RateLimit
from ..orchestration.errors import ModelError, ModelUnavailable
from ..orchestration.models.model_calls import ModelCall, choose_model
from ..orchestration.models.prompts import Prompt, Reply, RequestedCall, ToolSpec
from ..orchestration.models.provider import complete
from ..orchestration.models.provider_clients import secret_values
from ..orchestration.models.token_counts import estimate_tokens
from ..orchestration.models.transcripts import transcribed
from ..orchestration.models.turns import assistant_message
from ..orchestration.running.job import RunningJob
from ..orchestration.running.parking import Park
from ..orchestration.trails import known_keys
from ..queues.errors import DefinitionError
from ..queues.payloads import dump
from .model_failures import Failure, keys_of, read_failure

ModelParams = ModelRequestParams | ModelCompactMessagesParams
# A call's note has one of these fields. The result is in pydantic-ai's own format.
RESULT, FAILURE = "result", "failure"


def without_retries(params: ModelParams, model: AgentModel) -> ModelParams:
    """A client's own retries would hold a slot and a permit while they wait, and go uncounted."""
    if isinstance(params, ModelCompactMessagesParams) or "max_retries" in model.unsupported_settings:
        return params
    return replace(params, model_settings={"max_retries": 0, **(params.model_settings or {})})


class ModelStep:
    """One call. The agent makes this, and from then on only the job's thread uses it."""

    def __init__(
        self,
        model: AgentModel,
        params: ModelParams,
        send: Callable[[], Awaitable[Any]],
        operation: DurableOperation[Any, Any, Any],
    ) -> None:
        self._model, self._send, self._codec = model, send, operation.result_codec
        self._is_streamed = isinstance(operation.operation_id, ModelRequestId) and operation.operation_id.streaming
        self._request = params.request_context if isinstance(params, ModelCompactMessagesParams) else params
        self._settings: dict[str, Any] = {**(model.settings or {}), **(self._request.model_settings or {})}
        self._failure: Failure | None = None

    def attempt(self, running: RunningJob, rate_limit: RateLimit | None, price: Price | None) -> str | Park:
        """Returns the note that the journal keeps, or what to wait for. A failure that is final is a note too."""
        own, prompt = self._as_our_model(rate_limit, price), _prompt_of(self._request)
        call = ModelCall(running, choose_model(running, own))  # A test's fleet puts its stand-in here.
        self._failure = None
        try:
            return call.attempt(estimate_tokens(prompt), lambda model, _: self._ask(call, prompt, model, model is own))
        except ModelError as error:
            if self._failure is None:
                raise
            told = {"message": str(error), "is_outage": isinstance(error, ModelUnavailable)}
            return dump({FAILURE: self._failure.model_copy(update=told)}, "the model's error")

    def _as_our_model(self, rate_limit: RateLimit | None, price: Price | None) -> Model:
        """It is never called. It gives the call the limits that a Model of that name, server and key would share."""
        return Model(
            self._model.model_name,
            base_url=self._model.base_url or f"pydantic-ai://{self._model.system}",
            api_key=next(keys_of(self._model), "unknown"),
            rate_limit=rate_limit,
            price=price,
            params={"max_tokens": self._settings.get("max_tokens")},
        )

    def _ask(self, call: ModelCall, prompt: Prompt, model: Model, is_own: bool) -> str:
        with transcribed(call.running, model.name, prompt.messages) as written:
            result = self._result() if is_own else self._result_of_stand_in(model, prompt)
            # The result of a streamed call may wrap its response.
            reply = written.reply = _reply_of(result if isinstance(result, ModelResponse) else result.response, prompt)
            call.charge(model, reply.input_tokens, reply.output_tokens, reply.cached_tokens)
        return dump({RESULT: self._codec.dump(result)}, "the model's reply")

    def _result_of_stand_in(self, model: Model, prompt: Prompt) -> ModelResponse:
        if self._is_streamed:
            raise DefinitionError(
                "the fleet's model cannot stand in for that of an agent which streams. "
                "In this test, give the agent pydantic-ai's TestModel, and the fleet no model."
            )
        reply = resolve(complete(model, prompt, None), "models")
        parts: list[ModelResponsePart] = [TextPart(reply.text)] if reply.text else []
        parts += [ToolCallPart(each.name, each.arguments, each.id) for each in reply.calls]
        usage = RequestUsage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens)
        return ModelResponse(parts, usage=usage, model_name=model.name)

    def _result(self) -> Any:
        secrets = [*keys_of(self._model), *secret_values(self._settings.get("extra_headers", {}))]
        known_keys.note(secrets)
        try:
            return resolve(self._send())
        except (ModelAPIError, FallbackExceptionGroup) as error:
            last = error.exceptions[-1] if isinstance(error, FallbackExceptionGroup) else error
            if not isinstance(last, ModelAPIError):
                last = ModelAPIError(self._model.model_name, str(last))
            self._failure, meaning = read_failure(last, secrets)
        raise meaning  # Outside the handler: the first error's chain holds the key.


def _prompt_of(request: ModelRequestParams | ModelRequestContext) -> Prompt:
    """The request in our form. It is only for estimates and for reading, and is never sent."""
    parameters = request.model_request_parameters
    tools = [
        ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema)
        for tool in (*parameters.function_tools, *parameters.output_tools)
    ]
    last = request.messages[-1]
    instructions = last.instructions if isinstance(last, ModelRequest) else None
    system = [{"role": "system", "content": instructions}] if instructions else []
    return Prompt([*system, *(each for message in request.messages for each in _messages_of(message))], tools)


def _messages_of(message: ModelMessage) -> list[dict[str, Any]]:
    if isinstance(message, ModelResponse):
        return [assistant_message(Reply(message.text or "", _calls_of(message)))]
    messages: list[dict[str, Any]] = []
    for part in message.parts:
        if part.part_kind == "system-prompt":
            messages.append({"role": "system", "content": part.content})
        elif part.part_kind == "user-prompt":
            pieces = [part.content] if isinstance(part.content, str) else part.content
            messages.append({"role": "user", "content": "\n".join(each for each in pieces if isinstance(each, str))})
        elif part.part_kind == "tool-return":
            messages.append({"role": "tool", "tool_call_id": part.tool_call_id, "content": part.model_response_str()})
        elif part.part_kind == "retry-prompt":
            messages.append({"role": "user", "content": part.model_response()})
    return messages


def _calls_of(response: ModelResponse) -> list[RequestedCall]:
    return [
        RequestedCall(part.tool_call_id, part.tool_name, part.args_as_json_str())
        for part in response.parts
        if isinstance(part, ToolCallPart)
    ]


def _reply_of(response: ModelResponse, prompt: Prompt) -> Reply:
    """Usage that the server did not report is estimated. What a cut-off or a refusal means is the agent's to say."""
    usage = response.usage
    return Reply(
        response.text or "",
        _calls_of(response),
        usage.input_tokens or estimate_tokens(prompt),
        usage.output_tokens or estimate_tokens(Prompt(_messages_of(response))),
        cached_tokens=usage.cache_read_tokens,
    )
