import numpy as np

from routing.learned import regression
from routing.learned.similarity import SimilarityIndex


def test_held_out_scores_equal_those_of_a_fit_without_the_example(dataset, monkeypatch):
    monkeypatch.setattr(regression, "HELD_OUT_SLICE", slice(-10, None))
    examples = dataset.build_examples(600)
    index = SimilarityIndex.from_examples(examples, semantic_weight=0)
    random = np.random.default_rng(0)
    targets, weights = random.random((600, 3), np.float32), random.random(600, np.float32) + 0.1
    others = np.arange(600) != 595

    without = regression.solve_kernel_ridge(
        index.compute_pairwise_similarities()[others][:, others], targets[others], weights[others]
    )
    expected = regression.compute_scores(
        index.compute_similarities(examples[595].text, None)[others], without.coefficients
    )

    np.testing.assert_allclose(
        regression.solve_kernel_ridge(index.compute_pairwise_similarities(), targets, weights).held_out[5],
        expected,
        atol=0.001,
    )
