from tests.boards.management.conftest import crewboard  # noqa: F401
from tests.support.browser import chromium, people  # noqa: F401
