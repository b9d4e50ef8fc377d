"""A real server with one collection, called over REST."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from tests.support.installation import Installation
from tests.support.loopback import wait_until
from tests.support.model import ScriptedModel
from tests.support.servers import Postgres, Redis

CREW = {"crew": "support", "model": "openai/any", "agents": {"general": {"handles": "Anything."}}}
COLLECTION = "crews/support/knowledge/books"


@dataclass
class KnowledgeClient:
    api: Any
    pid: int

    def upload(self, name: str, content: bytes) -> Any:
        return self.api.post(f"{COLLECTION}/documents/", files={"file": (name, content)}, timeout=300)

    def search(self, query: str, by: str = "both") -> Any:
        return self.api.get(f"{COLLECTION}/search/", params={"q": query, "by": by})

    def wait_until_embedded(self, document: Any) -> None:
        while self.api.get(f"documents/{document['id']}/")["embedded"] < document["passages"]:
            time.sleep(0.5)

    def wait_until_complete(self) -> None:
        wait_until(lambda: not self.search("ready")["notes"], 900, lambda: self.search("ready")["notes"])


@contextmanager
def start_server(database: str) -> Iterator[KnowledgeClient]:
    with ExitStack() as stack:
        environment = stack.enter_context(closing(ScriptedModel())).environment | {"CREWBOARD_RATE_LIMIT": "1000000"}
        if database == "postgresql":
            environment["DATABASE_URL"] = stack.enter_context(closing(Postgres())).create_database()
            environment["REDIS_URL"] = stack.enter_context(closing(Redis())).url
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="crewboard-"))
        installation = stack.enter_context(closing(Installation(directory, **environment)))
        installation.apply_crew(CREW | {"knowledge": {"books": {}}})
        server = installation.start_server()
        yield KnowledgeClient(installation.api(server), server.pid)
