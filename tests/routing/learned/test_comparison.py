from dataclasses import replace

from routing.learned.comparison import is_no_worse
from routing.learned.fitting import fit_router


def test_router_with_more_of_the_same_examples_may_replace_the_current_one(dataset):
    old = dataset.build_llm_examples(200, error_rate=0.1)
    examples = old + dataset.build_llm_examples(100, error_rate=0.1)

    assert is_no_worse(fit_router(examples), fit_router(old), examples)


def test_router_trained_on_random_labels_is_rejected(dataset):
    old = dataset.build_examples(200)
    examples = old + dataset.corrupt_labels(dataset.build_examples(400), 2 / 3)

    assert not is_no_worse(fit_router(examples), fit_router(old), examples)


def test_routers_are_compared_on_current_labels(dataset):
    old = dataset.build_examples(200)
    examples = [replace(example, destination=example.destination.replace("billing", "finance")) for example in old]

    assert is_no_worse(fit_router(examples), fit_router(old), examples)
    assert not is_no_worse(fit_router(old), fit_router(examples), examples)


def test_router_whose_embedding_model_is_gone_is_always_replaced(dataset):
    examples = dataset.corrupt_labels(dataset.build_examples(200), 2 / 3)
    current = replace(fit_router(dataset.build_examples(200)), embedder="retired/model")

    assert is_no_worse(fit_router(examples), current, examples)
