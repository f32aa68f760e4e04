"""A function's parameters as a schema, and JSON input as its arguments."""

import inspect
import json
import typing
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from ...queues.errors import DefinitionError
from ...queues.payloads import dump
from .. import structured, typed_values
from ..errors import InvalidInput, UndefinedType
from ..results import ToolResult
from .interface import Interface

T = TypeVar("T")


@dataclass(frozen=True)
class Resource:
    """The default of a parameter that is filled from a context manager."""

    factory: Callable[[], Any]


def resource(factory: Callable[[], AbstractContextManager[T] | AbstractAsyncContextManager[T]]) -> T:
    """As a parameter's default: enter this context manager for each call, and hide it from the schema."""
    return typing.cast(T, Resource(factory))


class Parameters(Interface):
    """The interface of a function, from its annotations. The first `skip` parameters are not the caller's."""

    is_declared = True  # Its `names` are those that a caller gives. An MCP tool's are known only to its server.

    def __init__(self, function: Callable[..., Any], owner: str, skip: int = 0) -> None:
        super().__init__(owner)
        self._function = function
        signature = inspect.signature(function)
        declared = list(signature.parameters.values())[skip:]
        if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in declared):
            raise DefinitionError(f"{owner} takes *args, **kwargs or positional-only ones. Name each parameter.")
        self.resources = {each.name: each.default for each in declared if isinstance(each.default, Resource)}
        self._signature = signature.replace(parameters=[e for e in declared if e.name not in self.resources])
        self.names = list(self._signature.parameters)
        with suppress(UndefinedType):  # A type that is defined further down is checked at first use.
            _ = self._model, self.returns

    def _type(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        holder: Any = SimpleNamespace(__annotations__={"it": annotation})
        namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            return typing.get_type_hints(holder, namespace, include_extras=True)["it"]
        except NameError as error:
            raise UndefinedType(
                f"{self.owner} has the annotation {annotation!r}, but {error}. "
                "Define or import that type at the top level of its module."
            ) from None

    @cached_property
    def _model(self) -> type[BaseModel]:
        # Fields get neutral names, since a parameter may be called `json`, `schema` or `_id`.
        fields: dict[str, Any] = {
            f"p{place}": (
                typing.Annotated[self._type(each.annotation), Field(alias=each.name)],
                ... if each.default is each.empty else each.default,
            )
            for place, each in enumerate(self._signature.parameters.values())
        }
        try:
            return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        except PydanticUserError as error:
            raise DefinitionError(
                f"{self.owner} has a parameter that is not JSON. Use JSON types, pydantic models or "
                f"resource(...). {str(error).partition('. Set')[0]}."
            ) from None

    @cached_property
    def _checker(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._model)

    @cached_property
    def returns(self) -> Any:
        """The type of the result, where there is one to hold it to."""
        annotation = self._type(self._signature.return_annotation)
        if annotation in (Any, ToolResult) or ToolResult in typing.get_args(annotation):
            return None
        try:
            typed_values.adapter(annotation)
        except PydanticUserError:
            raise DefinitionError(
                f"{self.owner} returns {annotation!r}, which is not JSON. Use JSON types or a pydantic model."
            ) from None
        return annotation

    @cached_property
    def _schema(self) -> dict[str, Any]:
        return self._model.model_json_schema()

    @property
    def schema(self) -> dict[str, Any]:
        return self._schema

    @property
    def takes_text(self) -> bool:
        return len(self.names) == 1 and self._model.model_fields["p0"].annotation in (str, Any)

    def encode_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[str, bool]:
        return dump(self._bind(args, kwargs), f"the input of {self.owner}"), True

    def _bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            if len(args) == 1 and isinstance(args[0], Mapping) and not kwargs:
                return self._bind((), args[0])
            raise InvalidInput(f"{self.owner} was called wrongly: {error}.") from None

    def _readings(self, value: Any, keywords: bool) -> list[Any]:
        """The mappings of arguments that an input may stand for, the likeliest first."""
        if not self.names:
            return [value if keywords else {}]
        decoded = []
        if isinstance(value, str):
            with suppress(ValueError, RecursionError):
                decoded.append(json.loads(value))
        if len(self.names) > 1:
            required = [name for name, each in self._signature.parameters.items() if each.default is each.empty]
            # Where the other parameters have defaults, an input that is no mapping can mean only one thing.
            alone = len(required) == 1 and not any(isinstance(each, dict) for each in (value, *decoded))
            if alone and value is not None:
                return [{required[0]: each} for each in (value, *decoded)]
            return [{}] if value is None else [*decoded, value]
        (name,) = self.names
        named = isinstance(value, dict) and list(value) in ([name], ["input"])
        as_named = [{name: next(iter(value.values()))}] if named else []
        if keywords:
            return as_named or [value, {name: value}]
        readings = [{name: each} for each in (value, *decoded)] + as_named
        return [{}, *readings] if value is None else readings

    def validate(self, value: Any, keywords: bool) -> BaseModel:
        """The first reading of an input that fits. Raises InvalidInput if none does."""
        errors = []
        for reading in self._readings(value, keywords):
            try:
                validated: BaseModel = typed_values.validate_json(self._checker, json.dumps(reading))
            except ValidationError as error:
                errors.append(error)
            else:
                return validated
        telling = errors[0] if keywords or len(self.names) > 1 else errors[-1]
        raise InvalidInput(f"the input of {self.owner} does not fit: {structured.explain(telling)}")

    def misfit(self, arguments: Mapping[str, Any], unknown: str) -> str | None:
        """What is wrong with some keywords, if anything, while the value of the one named `unknown` is yet to come."""
        try:
            typed_values.validate_json(self._checker, json.dumps({**arguments, unknown: None}))
        except ValidationError as error:
            for problem in error.errors():
                if problem["loc"][:1] != (unknown,) or problem["type"] == "extra_forbidden":
                    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        return None

    def arguments(self, validated: BaseModel) -> dict[str, Any]:
        """What `validate` returned, as keywords for the function."""
        return {name: getattr(validated, f"p{place}") for place, name in enumerate(self.names)}
