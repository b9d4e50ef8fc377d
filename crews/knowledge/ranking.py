"""Ranks passages against a query by lexical similarity (BM25), semantic similarity (cosine), or both."""

from collections.abc import Sequence

import numpy as np

from crews.common.embedder import FloatArray
from crews.knowledge.index import Shard

_BM25_K1 = 1.2
_BM25_B = 0.75
_MIN_COSINE_SIMILARITY = 0.2  # every query has a nearest passage, which is no match below this


def rank_passages(shards: Sequence[Shard], terms: Sequence[int], vector: FloatArray | None, limit: int) -> list[int]:
    """Return the ids of the best `limit` passages in `shards`, best first.

    Without `terms` the ranking is only semantic, and without `vector` it is only lexical.
    """
    if not sum(len(shard.ids) for shard in shards):
        return []
    lexical_scores = _compute_bm25_scores(shards, terms)
    # Squared, so that matching most of the query dominates, and one shared word barely affects the semantic order.
    scores = lexical_scores**2
    if vector is not None:
        similarities = np.concatenate([shard.compute_cosine_similarities(vector) for shard in shards])
        semantic_scores = np.maximum(similarities - _MIN_COSINE_SIMILARITY, 0)
        # Estimate an unembedded passage's semantic score from its lexical one, so that new documents can rank high.
        embedded = np.concatenate([shard.embedded for shard in shards])
        scores += np.where(
            embedded, semantic_scores, semantic_scores.max() * lexical_scores / (lexical_scores.max() or 1)
        )
    matches = np.flatnonzero(scores)
    if len(matches) > limit:
        matches = matches[np.argpartition(-scores[matches], limit)[:limit]]
    ids = np.concatenate([shard.ids for shard in shards])[matches]
    return [int(ids[index]) for index in np.lexsort((ids, -scores[matches]))]


def _compute_bm25_scores(shards: Sequence[Shard], terms: Sequence[int]) -> FloatArray:
    """Return each passage's BM25 score for `terms`, as a fraction of the query's maximum possible score."""
    lengths = np.concatenate([shard.lengths for shard in shards])
    offsets = np.cumsum([0, *(len(shard.ids) for shard in shards)])
    length_norms = _BM25_K1 * (1 - _BM25_B + _BM25_B * lengths / max(lengths.mean(), 1))
    scores = np.zeros(len(lengths), np.float32)
    max_score = 0.0
    for term in set(terms):
        postings = [shard.get_postings(term) for shard in shards]
        rows = np.concatenate([rows + offset for (rows, _), offset in zip(postings, offsets, strict=False)])
        counts = np.concatenate([counts for _, counts in postings])
        idf = np.log(1 + (len(lengths) - len(rows) + 0.5) / (len(rows) + 0.5))
        scores[rows] += idf * counts / (counts + length_norms[rows])
        max_score += float(idf)
    return scores / np.float32(max_score or 1)
