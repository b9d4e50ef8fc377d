import random
from dataclasses import replace
from itertools import count

from routing.learned.example import LLM_WEIGHT, Example

TOPICS = {
    "billing": "invoice refund charge payment receipt subscription price discount tax card",
    "technical": "error crash bug login timeout server install update screen password",
    "shipping": "parcel delivery courier tracking address warehouse customs package late box",
}
FILLER = "hello please my the about help with today again thanks question our need some"


class RoutingDataset:
    """Generates labelled support messages from a fixed seed."""

    def __init__(self):
        self.random = random.Random(0)
        self.ids = count(1)

    def build_example(self, text, destination, **fields):
        return Example(next(self.ids), text, destination, **fields)

    def build_examples(self, example_count, topics=TOPICS):
        examples = []
        for destination in self.random.choices(list(topics), k=example_count):
            words = self.random.sample(topics[destination].split(), 3) + self.random.sample(FILLER.split(), 3)
            self.random.shuffle(words)
            examples.append(self.build_example(" ".join(words), destination))
        return examples

    def corrupt_labels(self, examples, error_rate):
        return [
            replace(example, destination=self.random.choice([name for name in TOPICS if name != example.destination]))
            if self.random.random() < error_rate
            else example
            for example in examples
        ]

    def build_llm_examples(self, example_count, error_rate):
        examples = self.corrupt_labels(self.build_examples(example_count), error_rate)
        return [replace(example, checked=False, weight=LLM_WEIGHT) for example in examples]
