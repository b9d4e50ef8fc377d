import pytest
from django.test import override_settings

from crews.common.embedder import DEFAULT_MODEL, Embedder, get_shared_embedder
from tests.support.browser import chromium, people  # noqa: F401


class CollectionClient:
    """A REST client for one collection."""

    def __init__(self, api, name="help"):
        self.api = api
        self.path = f"crews/support/knowledge/{name}"

    def upload_document(self, name, content, **options):
        return self.api.post(f"{self.path}/documents/", files={"file": (name, content)}, **options)

    def search(self, query, **params):
        return self.api.get(f"{self.path}/search/", params={"q": query, **params})

    def search_texts(self, query, **params):
        return [hit["text"] for hit in self.search(query, **params)["hits"]]

    def list_documents(self):
        return self.api.get(f"{self.path}/documents/")["results"]


@pytest.fixture(autouse=True)
def _disable_embedding():
    with override_settings(CREWBOARD_EMBEDDING_MODEL="none"):
        yield


@pytest.fixture
def collection_client(app):
    app.apply_crew(knowledge={"help": {}}, agents={"billing": {"knowledge": ["help"]}})
    return CollectionClient(app)


@pytest.fixture
def embedded_texts(_disable_embedding, monkeypatch):
    """Enable the real embedding model, and yield the list of texts that it embeds."""
    with override_settings(CREWBOARD_EMBEDDING_MODEL=DEFAULT_MODEL):
        assert get_shared_embedder(wait=True)
        texts = []
        embed = Embedder.embed_text
        monkeypatch.setattr(Embedder, "embed_text", lambda self, text: texts.append(text) or embed(self, text))
        yield texts
