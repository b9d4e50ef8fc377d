import pytest

from tests.support.browser import chromium, people  # noqa: F401


@pytest.fixture
def evaluator(app, tmp_path):
    from tests.boards.evaluations.fixture import EvaluationFixture

    return EvaluationFixture(app, tmp_path)
