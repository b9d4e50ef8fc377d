"""The similarity of two messages, at most 1: a weighted sum of their semantic and lexical similarity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from crews.common.embedder import FloatArray
from routing.learned.example import Example
from routing.learned.tfidf import Vocabulary, count_word_ngrams

BLOCK_SIZE = 512
DENSE_TERM_COUNT = 768
MAX_SHORT_TEXT_NGRAMS = 150  # words and pairs: a paragraph, which is seldom about two things


@dataclass(frozen=True)
class SimilarityIndex:
    """The examples, arranged for comparing a message with all of them."""

    vocabulary: Vocabulary
    postings: csr_array
    """One row for each term, and one column for each example."""
    embeddings: FloatArray
    """One row for each example. It has no columns if only lexical features are used."""
    semantic_weight: float

    @classmethod
    def from_examples(cls, examples: Sequence[Example], semantic_weight: float) -> Self:
        vocabulary, vectors = Vocabulary.fit_transform([example.text for example in examples])
        embeddings = np.array([example.embedding if semantic_weight else () for example in examples], dtype=np.float32)
        # Rounded as they will be stored, so that a loaded router is identical to the calibrated one.
        return cls(
            vocabulary, vectors.T.tocsr(), dequantize_embeddings(quantize_embeddings(embeddings)), semantic_weight
        )

    def compute_similarities(self, text: str, embedding: FloatArray | None) -> FloatArray:
        terms, weights = self.vocabulary.vectorize_text(text)
        lexical: FloatArray = weights @ self.postings[terms]
        if not self.semantic_weight:
            return lexical
        if embedding is None or embedding.shape != self.embeddings.shape[1:]:
            raise ValueError("This router needs an embedding from the model that it was fitted with.")
        semantic: FloatArray = self.embeddings @ embedding
        return self.semantic_weight * semantic + (1 - self.semantic_weight) * lexical

    def is_length_outlier(self, text: str) -> bool:
        """Return whether `text` is far longer than the examples, so that their measured precision doesn't apply."""
        length = count_word_ngrams(text)
        return length > MAX_SHORT_TEXT_NGRAMS and length > 2 * self._p99_length

    @cached_property
    def _p99_length(self) -> float:
        words = self.postings[self.vocabulary.terms & 1 == 0]
        return float(np.quantile(np.bincount(words.indices, minlength=words.shape[1]), 0.99))

    def compute_pairwise_similarities(self) -> FloatArray:
        """Return the strictly lower-triangular matrix of the examples' similarities to each other."""
        # The few common terms cause most of the work, and multiply far faster as dense columns.
        by_frequency = np.argsort(-np.diff(self.postings.indptr))
        lexical = self.postings[by_frequency] * (1 - self.semantic_weight) ** 0.5
        dense = np.hstack([self.embeddings * self.semantic_weight**0.5, lexical[:DENSE_TERM_COUNT].toarray().T])
        rare = lexical[DENSE_TERM_COUNT:].T.tocsr()
        pairs = np.zeros((len(dense), len(dense)), dtype=np.float32)
        for start in range(0, len(dense), BLOCK_SIZE):
            end = start + BLOCK_SIZE
            block = dense[start:end] @ dense[:end].T + (rare[:end] @ rare[start:end].T).toarray().T
            pairs[start:end, :end] = np.tril(block, start - 1)
        return pairs


def quantize_embeddings(embeddings: FloatArray) -> NDArray[np.int8]:
    codes: NDArray[np.int8] = np.rint(
        127 * embeddings / np.abs(embeddings).max(axis=1, keepdims=True, initial=0)
    ).astype(np.int8)
    return codes


def dequantize_embeddings(codes: NDArray[np.int8]) -> FloatArray:
    embeddings = codes.astype(np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return embeddings
