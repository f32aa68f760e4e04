"""Models, and what bounds their use."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum
from typing import Any, Literal
from urllib.parse import urlsplit

from ...queues.budgets import check_amount
from ...queues.durations import Duration, seconds
from ...queues.errors import DefinitionError
from ..trails import known_keys
from .checks import check_list, set_fields
from .registry import register

DEFAULT_URL = "https://api.openai.com/v1"
_TOKENS_PER_PRICE = 1e6
_RESERVED_PARAMS = ("model", "messages", "tools", "stream")


class Grade(IntEnum):
    """How capable a model is, for code that asks for one without naming it."""

    SMALL = 1
    MEDIUM = 2
    LARGE = 3


@dataclass(frozen=True)
class RateLimit:
    """So many requests and tokens `per` period, and so many calls at once, across the whole fleet."""

    requests: int | None = None
    tokens: int | None = None
    concurrent: int | None = None
    per: Duration = 60
    key: str | None = None

    def __post_init__(self) -> None:
        if self.requests is None and self.tokens is None and self.concurrent is None:
            raise DefinitionError("RateLimit limits nothing. Give requests, tokens or concurrent.")
        for name in ("requests", "tokens", "concurrent"):
            check_amount(f"RateLimit's {name}", getattr(self, name))
        seconds(self.per, "RateLimit's per")
        if self.key is not None and not (isinstance(self.key, str) and self.key.strip()):
            raise DefinitionError(f"RateLimit's key is {self.key!r}. Give a name for the allowance, or none.")


@dataclass(frozen=True)
class Price:
    """The cost of a million tokens. Input that the provider had in its cache costs `cached_input`, if that is given."""

    input: float
    output: float
    cached_input: float | None = None

    def __post_init__(self) -> None:
        if self.input is None or self.output is None:
            raise DefinitionError("Price lacks its input or its output. Give both, with 0 for what is free.")
        check_amount("Price's input", self.input, zero=True)
        check_amount("Price's output", self.output, zero=True)
        check_amount("Price's cached_input", self.cached_input, zero=True)


def cost_of(price: Price, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float:
    """What so many tokens cost. The cached ones are among those of the input."""
    cached_price = price.input if price.cached_input is None else price.cached_input
    of_input = (input_tokens - cached_tokens) * price.input + cached_tokens * cached_price
    return (of_input + output_tokens * price.output) / _TOKENS_PER_PRICE


@dataclass(frozen=True)
class Agent:
    """Who the model is told to be."""

    role: str
    goal: str
    background: str | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text.strip() for text in (self.role, self.goal)):
            raise DefinitionError(f"agent {self.role!r} lacks a role or a goal. Give both as text.")


@dataclass(frozen=True)
class Model:
    """A model on any OpenAI-compatible server. `params` go into each request.

    `api_key` may be a function, which is called for each call. A `fallback` takes a call when this model is down.
    """

    name: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    api_key: str | Callable[[], str | Awaitable[str]] | None = field(default=None, repr=False)
    rate_limit: RateLimit | None = None
    price: Price | None = None
    timeout: Duration = 120
    params: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)
    api: Literal["auto", "chat", "responses"] = "auto"
    fallback: Sequence["Model"] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise DefinitionError(f"a model's name is {self.name!r}. Give the name that its server knows.")
        seconds(self.timeout, f"the timeout of model {self.name!r}")
        for name, kind in (("rate_limit", RateLimit), ("price", Price), ("params", Mapping)):
            if (given := getattr(self, name)) is not None and not isinstance(given, kind):
                raise DefinitionError(
                    f"the {name} of model {self.name!r} is of type {type(given).__name__}. Give a {kind.__name__}."
                )
        if self.base_url is not None and "://" not in str(self.base_url):
            raise DefinitionError(
                f"the base_url of model {self.name!r} has no scheme. Begin it with http:// or https://."
            )
        if taken := [key for key in _RESERVED_PARAMS if key in (self.params or {})]:
            raise DefinitionError(f"model {self.name!r} has {taken[0]!r} in params. The task sets it: remove it.")
        if self.api not in ("auto", "chat", "responses"):
            raise DefinitionError(f'model {self.name!r} has api={self.api!r}. Give "auto", "chat" or "responses".')
        if not (self.api_key is None or isinstance(self.api_key, str) or callable(self.api_key)):
            raise DefinitionError(
                f"the api_key of model {self.name!r} is of type {type(self.api_key).__name__}. "
                "Give text, or a function that returns it."
            )
        if inspect.isfunction(self.api_key) and _needs_arguments(self.api_key):
            raise DefinitionError(
                f"the api_key function of model {self.name!r} takes arguments, and is given none. "
                "Read job_info().tenant inside it."
            )
        set_fields(self, fallback=check_list(self.fallback, Model, f"model {self.name!r}", "fallback", "models"))
        if isinstance(self.api_key, str):
            known_keys.note([self.api_key])
        register("model", self.name, server_of(self), self)


def _needs_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def url_of(model: Model) -> str:
    """The address that a model's calls go to. It may hold credentials."""
    return model.base_url or os.environ.get("OPENAI_BASE_URL") or DEFAULT_URL


def server_of(model: Model) -> str:
    """The address of a model's server, without any credentials."""
    url = urlsplit(url_of(model))
    return url.netloc.rpartition("@")[2] + url.path.rstrip("/")


def chain_of(model: Model) -> list[Model]:
    """A model, and then each of its fallbacks with their own, in the order in which they are tried."""
    return [model, *(each for fallback in model.fallback for each in chain_of(fallback))]


def params_of(model: Model) -> dict[str, Any]:
    """A copy of a model's `params`, with those that it has under "extra_body" among the rest."""
    params = dict(model.params or {})
    extra: dict[str, Any] = params.pop("extra_body", {})
    return params | extra


def longest_reply(model: Model) -> int:
    """The most tokens that a model's `params` allow a reply, or 0 if they set no bound."""
    params = params_of(model)
    most = params.get("max_output_tokens") or params.get("max_completion_tokens") or params.get("max_tokens")
    return max(most, 0) if isinstance(most, int) else 0


Models = Model | Mapping[Grade, Model]


def pick(models: Models | None, grade: Grade) -> Model | None:
    """The model of a grade, or else the nearest, the larger first."""
    if models is None or isinstance(models, Model):
        return models
    return models[min(models, key=lambda have: (abs(have - grade), -have))]


def each_model(models: Models | None, owner: str) -> list[Model]:
    """The models that were given as one, or by grade. Refuses anything else."""
    if models is None:
        return []
    if isinstance(models, Model):
        return [models]
    graded = isinstance(models, Mapping) and all(isinstance(key, Grade) for key in models)
    if not graded or not models or not all(isinstance(model, Model) for model in models.values()):
        raise DefinitionError(f"{owner} has model={models!r}. Give a Model, or a mapping of Grade to Model.")
    return list(models.values())
