"""Building a redactor from the `scrub` section of a crew file."""

from collections.abc import Iterable

from crews.config.patterns import compile_pattern
from crews.config.schema.crew import ScrubSpec
from crews.secrets.redaction import Redactor


def build_redactor(secrets: Iterable[str], *specs: ScrubSpec) -> Redactor:
    """Return a redactor for `secrets` and for whatever any of `specs` hides."""
    fields = [name for spec in specs for name in spec.fields]
    sources = dict.fromkeys(source for spec in specs for source in spec.patterns)
    return Redactor(secrets, fields, map(compile_pattern, sources), any(spec.personal_data for spec in specs))
