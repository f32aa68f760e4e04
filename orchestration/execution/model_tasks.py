"""What a task says to its model: the description, the context, and any images and history."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from copy import copy
from typing import Any

from ...queues.outputs import Output
from ...queues.payloads import MAX_BYTES
from ...queues.records import Kind
from .. import structured, templates
from ..calling import call
from ..definitions.ensemble import plan_of
from ..definitions.history import checked_history
from ..definitions.image import Image, checked_images
from ..definitions.task import Task, TaskContext
from ..errors import InvalidInput
from ..models.agent import converse
from ..models.model_calls import ModelCall, choose_model
from ..results import ToolResult
from ..running.job import RunningJob
from ..stored_outputs import stored_output
from .children import offer_tools

_IMAGE_PART = re.compile(r'"type": "(?:image_url|input_image)"')
_IMAGE_OF_BYTES = '{"url": "data:image/'  # how the JSON of such an Image begins
_DROPPED_IMAGE = {"type": "text", "text": "[An image that was too large to keep.]"}


class _WatchedInputs(Mapping[str, Any]):
    """Notes which inputs are read."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._inputs = inputs
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._inputs)

    def __len__(self) -> int:
        return len(self._inputs)


def request_of(running: RunningJob, task: Task[Any], used: Set[str] = frozenset()) -> str | None:
    """What a caller said that the description has no place for, other than the inputs that were `used` already."""
    if running.call.kind is Kind.TASK and running.call.keywords:  # A manager's instructions.
        instructions: str | None = json.loads(running.broker.input_of(running.job.id)).get("input")
        return instructions
    names, given = templates.fields(task.description), templates.as_inputs(running.input())
    inputs = {name: value for name, value in given.items() if name not in used}
    is_one_input = list(inputs) == ["input"]
    if running.call.kind is Kind.TASK:
        is_unplaced = list(given) == ["input"] and not task.context and "input" not in plan_of(running.ensemble).fields
        is_unplaced = is_unplaced and is_one_input
    else:
        is_unplaced = not set(inputs) <= set(names) and ("input" in inputs or "input" not in names)
    return templates.as_text(inputs["input"] if is_one_input else inputs) if is_unplaced else None


async def ask_model(running: RunningJob, task: Task[Any], ctx: TaskContext) -> Output:
    """Have a model do the task."""
    owner, watched, seen = f"task {running.call.name!r}", _WatchedInputs(ctx.inputs), copy(ctx)
    seen.inputs = watched
    images = checked_images(call(task.images, seen) if callable(task.images) else task.images, owner)
    history = checked_history(call(task.history, seen) if callable(task.history) else task.history, owner)
    request = request_of(running, task, watched.read)
    if not running.journal.replaying:
        _refuse_images_as_text(f"{ctx.description} {request}", owner)
    persona = []
    if agent := task.agent:
        text = f"You are {agent.role}. Your goal: {agent.goal}\n{agent.background or ''}"
        persona.append({"role": "system", "content": text.strip()})
    messages = [*persona, *history, {"role": "user", "content": _content(_question(task, ctx, request), images)}]
    asking = ModelCall(running, choose_model(running, task.model), task.rate_limit)
    output_type = None if task.output_type is str else task.output_type
    offers = offer_tools(running, task.tools)
    answer = await converse(asking, messages, offers, output_type, task.max_iterations, task.stream)
    output = stored_output(ToolResult(answer.text, answer.parsed), "the model's reply", output_type)
    output.role, output.tool_calls = agent.role if agent else answer.model, answer.tool_calls
    output.messages = _storable(messages[len(persona) :])  # The next task of a conversation brings its own persona.
    return output


def _refuse_images_as_text(text: str, owner: str) -> None:
    if _IMAGE_OF_BYTES in text or (_IMAGE_PART.search(text) and '"image_url": ' in text):
        raise InvalidInput(
            f"the input of {owner} holds an image, which its model would get only as text. "
            'Pass it with images=, such as images=lambda ctx: [ctx.inputs["page"]].'
        )


def _question(task: Task[Any], ctx: TaskContext, request: str | None) -> str:
    parts = [ctx.description]
    if request:
        parts.append(f"The request:\n{request}")
    parts += [f"The output of the earlier task {each.name}:\n{each.raw}" for each in ctx.context_outputs]
    if task.expected_output:
        parts.append(f"Expected output: {task.expected_output}")
    if task.output_type not in (None, str):
        parts.append(structured.instructions(task.output_type))
    return "\n\n".join(parts)


def _content(text: str, images: Sequence[Image]) -> str | list[dict[str, Any]]:
    if not images:
        return text
    # An image that came from an input or from the context would otherwise be paid for again, as text.
    for number, image in enumerate(images, 1):
        if _is_embedded(image.url):
            text = text.replace(image.url, f"[image {number}]")
    return [{"type": "text", "text": text}, *({"type": "image_url", "image_url": {"url": e.url}} for e in images)]


def _is_embedded(url: str) -> bool:
    return url[: len("data:")].lower() == "data:"


def _storable(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The conversation, without the images that it embeds if they make it too large to be another task's input."""
    if len(json.dumps(messages)) <= MAX_BYTES:
        return messages

    def kept(part: dict[str, Any]) -> dict[str, Any]:
        return _DROPPED_IMAGE if part["type"] == "image_url" and _is_embedded(part["image_url"]["url"]) else part

    return [
        {**each, "content": list(map(kept, each["content"]))} if isinstance(each.get("content"), list) else each
        for each in messages
    ]
