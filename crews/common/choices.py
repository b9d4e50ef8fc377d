"""The base class of the enums for statuses and kinds."""

from enum import StrEnum

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema


class Choices(StrEnum):
    """A string enum whose JSON Schema lists its values in place, as a `Literal` does, and adds no named component."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        values = core_schema.literal_schema([member.value for member in cls])
        return core_schema.no_info_after_validator_function(cls, values)
