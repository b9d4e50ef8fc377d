"""Measure the screen for claimed actions on recorded support conversations.

    python -m benchmarks.claims DIRECTORY...

Each directory holds `conversations.jsonl.xz`, with one conversation on each line: `{"messages": [...]}`. An agent's
message has `text` and `calls`, and a write that succeeded is a call with the key `is_correct`.
"""

import argparse
import json
import lzma
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from crews.agents.claims import CompletedWrite, find_claims, has_suspect_claim


def read_answers(directory: Path) -> Iterator[tuple[str, list[CompletedWrite], bool]]:
    """Yield each answer's text, the writes since the previous answer, and whether there was any write before it."""
    with lzma.open(directory / "conversations.jsonl.xz", "rt") as lines:
        for line in lines:
            writes, has_written = [], False
            for message in json.loads(line)["messages"]:
                for call in message.get("calls") or ():
                    if "is_correct" in call:
                        writes.append(CompletedWrite(call["tool"], "", call["arguments"], json.dumps(call["result"])))
                        has_written = True
                if message["role"] == "agent" and message["text"] and not message["calls"]:
                    yield message["text"], writes, has_written
                    writes = []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    for directory in parser.parse_args().directories:
        answer_counts, flagged_counts, judged_counts = Counter(), Counter(), Counter()
        seconds = 0.0
        for text, writes, has_written in read_answers(directory):
            group = "follow a write" if writes else "come later" if has_written else "have no write before them"
            answer_counts[group] += 1
            flagged_counts[group] += any(find_claims(text))
            start_time = time.process_time()
            judged_counts[group] += has_suspect_claim(text, writes)
            seconds += time.process_time() - start_time
        print(f"{directory.name}: {seconds / answer_counts.total() * 1000:.2f} ms for each answer")
        for group, count in sorted(answer_counts.items()):
            flagged, judged = flagged_counts[group] / count, judged_counts[group] / count
            print(f"  {count:>6,} answers {group}: {flagged:.1%} flagged, {judged:.1%} left for the judge")


if __name__ == "__main__":
    main()
