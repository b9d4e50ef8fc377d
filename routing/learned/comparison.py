"""Deciding whether a refitted router may replace the current one."""

from collections.abc import Iterable
from math import sqrt

from routing.learned.example import Example
from routing.learned.regression import HELD_OUT_SLICE
from routing.learned.router import Router

MAX_NEW_PREDICTIONS = 500
# A one-sided sign test at 5%: requiring no loss at all would reject half of all equally good routers.
SIGN_TEST_Z_SCORE = 1.645


def is_no_worse(new: Router, current: Router, examples: Iterable[Example]) -> bool:
    """Return whether `new` is not significantly less accurate than `current` on `examples`, its training set.

    Only predictions that were made without the example's own label are compared.
    """
    if current.embedder not in (None, new.embedder):
        return True  # Its embedding model is no longer in use, so it can't predict.
    labelled = {example.id: example for example in examples if example.is_labelled}
    new_choices, current_choices = _get_held_out_choices(new), _get_held_out_choices(current)
    training_ids = set(current.ids.tolist())
    unseen = [
        labelled[example_id] for example_id in new_choices if example_id in labelled and example_id not in training_ids
    ]
    for example in unseen[:MAX_NEW_PREDICTIONS]:
        current_choices[example.id] = current.predict_destination(example.text, example.embedding).destination

    losses = wins = 0
    for example_id in labelled.keys() & new_choices.keys() & current_choices.keys():
        is_new_correct = new_choices[example_id] == labelled[example_id].destination
        is_current_correct = current_choices[example_id] == labelled[example_id].destination
        wins += is_new_correct and not is_current_correct
        losses += is_current_correct and not is_new_correct
    return losses - wins <= SIGN_TEST_Z_SCORE * sqrt(losses + wins)


def _get_held_out_choices(router: Router) -> dict[int, str | None]:
    ids = router.ids[HELD_OUT_SLICE].tolist()
    return {example_id: router.labels[choice] for example_id, choice in zip(ids, router.held_out_choices, strict=True)}
