import pytest

from tests.support.browser import chromium, people  # noqa: F401


@pytest.fixture
def routing_crew(app):
    from tests.boards.reporting.routing.fixture import RoutingFixture

    return RoutingFixture(app)
