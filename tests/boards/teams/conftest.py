"""A support crew with the team `tier2`, whose members are two operators."""

import pytest

from crews.accounts.actor import build_roles
from tests.support.teams import ANA, BEN, build_team


@pytest.fixture
def team(app):
    """Create the members, and return a function that applies the crew with the given settings of the team."""
    from crews.accounts.models import User

    User.objects.bulk_create(User(email=email, roles=build_roles("operator")) for email in (ANA, BEN))

    def apply_team(crew_changes=None, **settings):
        app.apply_crew(teams={"tier2": build_team(**settings)}, **crew_changes or {})

    return apply_team
