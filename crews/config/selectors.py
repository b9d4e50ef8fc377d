"""Queries on a crew's version history."""

from datetime import datetime

from crews.common.exceptions import NotFoundError
from crews.common.schemas import ResponseSchema
from crews.config.diff import diff_documents
from crews.config.models import Crew, CrewVersion


class Version(ResponseSchema):
    number: int
    author: str
    created_at: datetime
    changes: list[str]
    """Its difference from the version before, in lines that start with `+`, `-` or `~`."""


def get_crew_version(crew: Crew, number: int) -> CrewVersion:
    for version in crew.versions.filter(number=number):
        return version
    raise NotFoundError(f"The crew “{crew.slug}” has no version {number}.")


def get_latest_version(crew: Crew) -> CrewVersion:
    assert crew.version, "a crew is committed together with its first version"
    return crew.version


def summarize_versions(crew: Crew, versions: list[CrewVersion]) -> list[Version]:
    """Return the author of each of `versions`, with its changes from the version before it."""
    previous_versions = crew.versions.filter(number__in=[version.number - 1 for version in versions])
    previous_documents = {version.number + 1: version.document for version in previous_versions}
    return [
        Version(
            number=version.number,
            author=version.author,
            created_at=version.created_at,
            changes=diff_documents(previous_documents.get(version.number, {}), version.document),
        )
        for version in versions
    ]
