"""Embeds passages. A vector is stored as one signed byte for each dimension."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from django.db import transaction
from django.db.models import F

from crews.common.embedder import Embedder, FloatArray
from crews.knowledge.models import Collection, Document, Passage

_EMBEDDING_BATCH_SIZE = 50  # passages between two commits


def _lower_thread_priority() -> None:
    if sys.platform == "linux":  # elsewhere this would slow the whole process, and not one thread
        os.nice(10)


# Only inference runs at low priority, so that a starved thread never holds a database lock.
_low_priority_executor = ThreadPoolExecutor(1, "embedding", _lower_thread_priority)


def quantize_vector(vector: FloatArray) -> bytes:
    """Return `vector` as signed bytes, scaled to their full range, since only its direction matters."""
    return bytes(np.rint(vector * (127 / np.abs(vector).max())).astype(np.int8))


def reuse_vectors(passages: Sequence[Passage], model: str) -> None:
    """Copy to each of `passages` any stored vector that `model` computed for the same text."""
    duplicates = Passage.objects.filter(digest__in={passage.digest for passage in passages}, embedder=model)
    vectors_by_digest = dict(duplicates.values_list("digest", "vector").distinct())
    for passage in passages:
        if passage.digest in vectors_by_digest:
            passage.embedder = model
            passage.vector = bytes(vectors_by_digest[passage.digest])


def embed_document(
    document_id: int, embedder: Embedder, report_progress: Callable[[int], None] = lambda _: None
) -> None:
    """Embed a document's remaining passages, resumably. `report_progress` receives the number embedded so far."""
    document = Document.objects.filter(pk=document_id)
    passages = Passage.objects.filter(document=document_id)
    pending_ids = list(passages.exclude(embedder=embedder.name).order_by("pk").values_list("pk", flat=True))
    embedded_count = passages.count() - len(pending_ids)
    for start in range(0, len(pending_ids), _EMBEDDING_BATCH_SIZE):
        batch = list(Passage.objects.filter(pk__in=pending_ids[start : start + _EMBEDDING_BATCH_SIZE]))
        if not batch:
            return  # the document has been purged
        reuse_vectors(batch, embedder.name)
        for passage in batch:
            if passage.embedder != embedder.name:
                vector = _low_priority_executor.submit(embedder.embed_text, passage.text_with_heading).result()
                passage.embedder = embedder.name
                passage.vector = quantize_vector(vector)
        Passage.objects.bulk_update(batch, ["embedder", "vector"])
        embedded_count += len(batch)
        document.update(embedded_count=embedded_count)
        report_progress(embedded_count)
    with transaction.atomic():
        Collection.objects.filter(pk__in=document.values("collection")).update(revision=F("revision") + 1)
        document.update(embedder=embedder.name, embedded_count=embedded_count)
