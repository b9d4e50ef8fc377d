from tests.boards.management.conftest import crewboard  # noqa: F401
from tests.boards.notifications.conftest import deliver, mailbox, receiver  # noqa: F401
from tests.support.browser import people  # noqa: F401
