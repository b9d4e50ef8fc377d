"""Base classes and field types for the schemas of responses.

A response is described once, by a `ResponseSchema` subclass. Serializers return that type, so mypy checks their fields,
and the OpenAPI document is generated from it. It is a `TypedDict`, so building one costs no more than a dict does.
"""

from typing import Annotated, TypedDict

from pydantic import BaseModel, ConfigDict, WithJsonSchema, with_config

Timestamp = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
UuidString = Annotated[str, WithJsonSchema({"type": "string", "format": "uuid"})]
FromField = TypedDict("FromField", {"from": str})  # a base class, since a class body can't declare a keyword


@with_config(extra="forbid", use_attribute_docstrings=True)
class ResponseSchema(TypedDict):
    """A JSON object in a response. A subclass's name is its OpenAPI component's name, which clients depend on."""


class ResponseModel(BaseModel):
    """A response schema whose instances pages and exports also read, by attribute."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)
