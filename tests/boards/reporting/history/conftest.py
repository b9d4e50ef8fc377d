import pytest

from tests.support.browser import chromium, people  # noqa: F401

REQUESTS = [("Refund my invoice.", "billing"), ("The app crashes.", "technical"), ("Opening hours?", "general")]


@pytest.fixture
def sample_history(app):
    """The support crew, with 120 finished tasks."""
    from boards.demo.sample_history import add_sample_history
    from crews.config.models import Crew

    app.apply_crew()
    add_sample_history(Crew.objects.get(), REQUESTS, task_count=120)


def list_all_pages(api, path):
    results = []
    while path:
        page = api.get(path)
        results, path = results + page["results"], page["next"]
    return results
