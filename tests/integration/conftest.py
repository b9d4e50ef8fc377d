from tests.boards.conftest import chromium, people, refund, scene  # noqa: F401
