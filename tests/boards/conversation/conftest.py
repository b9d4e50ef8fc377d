from tests.boards.notifications.conftest import deliver, receiver  # noqa: F401
