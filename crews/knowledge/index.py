"""Each process's in-memory search index of a collection. It works on both databases, and is rebuilt by shard."""

import threading
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crews.common.embedder import FloatArray
from crews.knowledge.models import Collection, Document, Passage

_SHARD_COUNT = 16
_ShardKey = tuple[str | None, tuple[tuple[int, str], ...]]  # the model, and each document's id and embedder


class Shard:
    """The postings and vectors of some documents' passages. A row number is a passage's index in `ids`."""

    def __init__(self, document_ids: list[int], model: str | None) -> None:
        columns = ("pk", "terms", "embedder", "vector")
        rows = list(Passage.objects.filter(document__in=document_ids).order_by("pk").values_list(*columns))
        self.ids = np.array([row[0] for row in rows], np.int64)
        self.lengths = np.array([len(row[1]) // 4 for row in rows], np.int32)
        terms = np.frombuffer(b"".join(row[1] for row in rows), "<u4").astype(np.uint64)
        term_rows = np.repeat(np.arange(len(rows), dtype=np.uint64), self.lengths)
        pairs, counts = np.unique(terms << np.uint64(32) | term_rows, return_counts=True)
        self._terms = (pairs >> np.uint64(32)).astype(np.uint32)
        self._rows = pairs.astype(np.uint32)
        self._counts = counts.astype(np.uint16)

        self.embedded = np.array([row[2] == model for row in rows], bool)
        vectors = np.frombuffer(b"".join(row[3] for row in rows if row[2] == model), np.int8)
        self._vectors = vectors.reshape(int(self.embedded.sum()), -1 if vectors.size else 0)
        self._norms = np.sqrt(np.einsum("ij,ij->i", self._vectors, self._vectors, dtype=np.float32))

    def get_postings(self, term: int) -> tuple[NDArray[np.uint32], NDArray[np.uint16]]:
        """Return the rows that contain `term`, and its frequency in each."""
        key = np.uint32(term)
        span = slice(self._terms.searchsorted(key), self._terms.searchsorted(key, "right"))
        return self._rows[span], self._counts[span]

    def compute_cosine_similarities(self, vector: FloatArray) -> FloatArray:
        """Return the cosine similarity of each row to the unit `vector`, or 0 for a row that is not embedded."""
        cosines = np.zeros(len(self.ids), np.float32)
        if self._vectors.size:
            cosines[self.embedded] = np.einsum("ij,j->i", self._vectors, vector, dtype=np.float32) / self._norms
        return cosines


@dataclass
class _CollectionIndex:
    lock: threading.Lock
    shards: dict[_ShardKey, Shard]
    cache_key: tuple[int, str | None] = (-1, None)  # the collection's revision, and the model


_indexes: dict[int, _CollectionIndex] = {}


def get_shards(collection: Collection, model: str | None) -> list[Shard]:
    """Return the shards of `collection` for the embedding `model`, rebuilding those that changed.

    `collection` must be freshly loaded, since its `revision` decides whether the index is stale.
    """
    index = _indexes.setdefault(collection.pk, _CollectionIndex(threading.Lock(), {}))
    with index.lock:
        if index.cache_key != (collection.revision, model):
            groups = defaultdict(list)
            for pk, embedder in Document.objects.filter(collection=collection).values_list("pk", "embedder"):
                groups[pk % _SHARD_COUNT].append((pk, embedder))
            shard_keys = [(model, tuple(sorted(group))) for _, group in sorted(groups.items())]
            index.shards = {key: index.shards.get(key) or Shard([pk for pk, _ in key[1]], model) for key in shard_keys}
            index.cache_key = (collection.revision, model)
        return list(index.shards.values())
