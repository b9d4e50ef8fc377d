"""A labelled dataset: a directory with `agents.json`, `train.jsonl` and `test.jsonl`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

Row = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    name: str
    agents: list[Row]
    train: list[Row]
    test: list[Row]

    @classmethod
    def load(cls, data_directory: Path) -> Self:
        """Load the dataset in `data_directory`, dropping training rows whose text is also in the test set."""
        train, test = (
            [json.loads(line) for line in (data_directory / f"{part}.jsonl").read_bytes().splitlines()]
            for part in ("train", "test")
        )
        tested = {_normalize_text(row) for row in test}
        agents = json.loads((data_directory / "agents.json").read_bytes())
        return cls(data_directory.name, agents, [row for row in train if _normalize_text(row) not in tested], test)

    def build_crew(self, slug: str) -> Row:
        agents = {agent["id"]: {"handles": agent["role"], "max_concurrent_tasks": 100} for agent in self.agents}
        return {"crew": slug, "model": "openai/agent", "routing": {"model": "openai/router"}, "agents": agents}


def _normalize_text(row: Row) -> str:
    return " ".join(row["text"].casefold().split())
