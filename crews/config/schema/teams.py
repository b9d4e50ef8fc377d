"""The `teams` section of a crew file."""

from typing import Annotated, Literal, Self

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from pydantic import AfterValidator, Field, model_validator

from crews.config.schema.agents import Name
from crews.config.schema.fields import Section, Text, TextList

AssignmentPolicy = Literal["manual", "round_robin", "least_loaded"]


def _normalize_members(addresses: list[str]) -> list[str]:
    """Return `addresses` as accounts store them, without repeats. Raise `ValueError` for one that is malformed."""
    members = list(dict.fromkeys(address.strip().lower() for address in addresses))
    for member in members:
        try:
            validate_email(member)
        except ValidationError:
            raise ValueError(f"“{member[:80]}” is not an e-mail address") from None
    return members


class TeamSpec(Section):
    name: Name = ""
    """The name shown on the board."""
    handles: Text
    """The requests that the team handles. The router reads this."""
    members: Annotated[TextList, Field(max_length=500), AfterValidator(_normalize_members)] = []
    """The e-mail addresses of its people. To be given cards, each must be an operator or an admin of the crew."""
    business_hours: TextList = []
    """The `business_hours` during which the team is on shift. Without any, it is always on shift."""
    assignment: AssignmentPolicy = "manual"
    """How a card gets its holder: by hand, from the members in turn, or as the member with the fewest cards."""

    @property
    def is_automatic(self) -> bool:
        return self.assignment != "manual"

    @model_validator(mode="after")
    def _validate_members(self) -> Self:
        if self.is_automatic and not self.members:
            raise ValueError(f"`assignment: {self.assignment}` needs `members`")
        return self
