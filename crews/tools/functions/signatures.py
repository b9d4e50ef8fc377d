"""Derives a Python tool's schema from its type hints, and validates its arguments against them."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Annotated, Any

import pydantic

from crews.tools.functions.loading import load_function

IDEMPOTENCY_KEY_PARAMETER = "idempotency_key"
# A task's attribute may be a number where the function takes a string.
_CONFIG = pydantic.ConfigDict(coerce_numbers_to_str=True)


def describe_function(path: str, directory: str) -> dict[str, Any]:
    """Return the description and parameter schema of the function at `path`, or raise `ValueError`."""
    function = load_function(path, directory)
    try:
        schema = _build_arguments_model(function).model_json_schema()
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"the arguments of {path} can't be described: {cause}") from error
    del schema["title"]
    for argument in schema["properties"].values():
        argument.pop("title", None)
    return {"description": inspect.getdoc(function) or "", "parameters": schema}


def bind_arguments(
    function: Callable[..., Any], raw_arguments: dict[str, Any], idempotency_key: str | None
) -> Callable[[], Any]:
    """Validate `raw_arguments` for `function`, and return a callable that applies them and `idempotency_key`."""
    model = _build_arguments_model(function)
    values = model.model_validate(raw_arguments, extra="forbid")
    arguments = {str(field.alias): getattr(values, name) for name, field in model.model_fields.items()}
    if IDEMPOTENCY_KEY_PARAMETER in inspect.signature(function).parameters:
        arguments[IDEMPOTENCY_KEY_PARAMETER] = idempotency_key
    return partial(function, **arguments)


def initialize_validation() -> None:
    """Trigger Pydantic's lazy imports and plugin discovery, so that forked processes don't each repeat them."""

    def sample_tool(argument: str) -> None: ...

    bind_arguments(sample_tool, {"argument": ""}, None)


@lru_cache(maxsize=1024)
def _build_arguments_model(function: Callable[..., Any]) -> type[pydantic.BaseModel]:
    """Build a Pydantic model of the parameters of `function`. Raise `ValueError` if the signature is unsupported."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("a tool returns its result, and this is a generator")
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"“{name}” can't be passed by name")
        if name == IDEMPOTENCY_KEY_PARAMETER:
            continue
        if parameter.annotation is parameter.empty:
            raise ValueError(f"“{name}” has no type hint")
        # The alias allows an argument to have a name that Pydantic reserves, such as `schema`.
        annotation = Annotated[parameter.annotation, pydantic.Field(alias=name)]  # type: ignore[name-defined]
        fields[f"argument_{name}"] = annotation, ... if parameter.default is parameter.empty else parameter.default
    return pydantic.create_model("Arguments", __config__=_CONFIG, **fields)
