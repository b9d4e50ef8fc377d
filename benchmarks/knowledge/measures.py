"""Measures the recall and latency of knowledge search, and the cost of ingesting a document."""

import csv
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import psutil
from fpdf import FPDF

from benchmarks.engine.harness import get_cpu_seconds
from benchmarks.knowledge.client import KnowledgeClient
from crews.knowledge.extraction import ParsedDocument
from crews.knowledge.parser_process import parse_document
from crews.knowledge.sections import Section

PASSAGES, PAGES = 100_000, 500
# Each names the numbered sections of the handbook that answer it. The questions and labels are model-written.
# The way of joining words and meaning was chosen on the `tuning` set, before the `held-out` set was written.
QUESTIONS = list(csv.DictReader(Path(__file__).with_name("questions.tsv").read_text().splitlines(), delimiter="\t"))


def measure_recall(client: KnowledgeClient, pages: list[Path]) -> Iterator[str]:
    """Report the share of questions for which one of five passages comes from a section that answers it."""
    passages = sum(client.upload(page.name, page.read_bytes())["passages"] for page in pages)
    client.wait_until_complete()
    yield f"{len(pages)} documents, {passages:,} passages, {len(QUESTIONS)} questions"
    for method in ("words", "meaning", "both"):
        groups = defaultdict(list)
        for row in QUESTIONS:
            answered = _contains_answer(client.search(row["question"], method), row)
            for group in ("all", row["set"], row["kind"]):
                groups[group].append(answered)
        yield f"{method}: " + ", ".join(f"{group} {sum(hits)}/{len(hits)}" for group, hits in groups.items())


def _contains_answer(results: Any, question: dict[str, str]) -> bool:
    numbers = tuple(f"{number}." for number in question["sections"].split())
    return any(title.startswith(numbers) for hit in results["hits"] for title in hit["heading"].split(" › "))


def measure_speed(client: KnowledgeClient, pages: list[Path]) -> Iterator[str]:
    """Time searches over `PASSAGES` passages, made of copies of the handbook that share their embeddings."""
    book = _extract_text(pages).encode()
    client.wait_until_embedded(first := client.upload("copy-0.txt", book))
    before = psutil.Process(client.pid).memory_info().rss
    for copy in range(1, -(-PASSAGES // first["passages"])):
        client.upload(f"copy-{copy}.txt", book)
    yield f"the first search, which loads the index: {_measure_ms(client.search, 'ready'):,.0f} ms"
    client.wait_until_complete()
    cpu = get_cpu_seconds([client.pid])
    times = [_measure_ms(client.search, row["question"]) for row in QUESTIONS]
    yield f"the server's CPU for each search: {1000 * (get_cpu_seconds([client.pid]) - cpu) / len(times):.0f} ms"
    yield f"{client.search('ready')['searched']:,} passages: {_format_latencies(times)}"
    client.upload("new.md", b"A new document.")
    yield f"the first search after a change: {_measure_ms(client.search, 'ready'):,.0f} ms"
    yield f"the server grew by {(psutil.Process(client.pid).memory_info().rss - before) / 2**20:.0f} MB"


def measure_ingest(client: KnowledgeClient, pages: list[Path]) -> Iterator[str]:
    """Time single tasks before and while a PDF is parsed, stored and embedded."""
    pdf = _build_pdf(_extract_text(pages))

    def run_task() -> None:
        body, waiting = {"message": "Hello.", "to": "general"}, {"Prefer": "wait=30"}
        assert client.api.post("crews/support/tasks/", body, headers=waiting)["status"] == "resolved"

    def add_pdf() -> str:
        start_time, document = time.perf_counter(), client.upload("book.pdf", pdf)
        searchable = time.perf_counter() - start_time
        client.wait_until_embedded(document)
        embedded = time.perf_counter() - start_time
        return (
            f"{document['passages']:,} passages, searchable after {searchable:.1f} s, embedded after {embedded:.0f} s"
        )

    client.wait_until_embedded(client.upload("first.md", b"This has the model loaded."))
    yield f"cards before: {_format_latencies([_measure_ms(run_task) for _ in range(110)][10:])}"
    with ThreadPoolExecutor(1) as pool:
        future, times = pool.submit(add_pdf), []
        while not future.done():
            times.append(_measure_ms(run_task))
            time.sleep(0.05)
    yield f"cards meanwhile: {_format_latencies(times)}"
    yield f"{PAGES} pages: {future.result()}"


def _extract_text(pages: list[Path]) -> str:
    with warnings.catch_warnings(action="ignore"):  # that the pages are XHTML
        sections = [
            Section(*section) for page in pages for section in parse_document("html", page.read_bytes())["sections"]
        ]
    return ParsedDocument(sections, []).text


def _build_pdf(text: str) -> bytes:
    pdf, words = FPDF(), text.encode("latin-1", "ignore").decode("latin-1").split()
    pdf.set_font("helvetica", size=9)
    words_per_page = len(words) // PAGES
    for page in range(PAGES):
        pdf.add_page()
        pdf.multi_cell(0, 5, " ".join(words[page * words_per_page : (page + 1) * words_per_page]))
    return bytes(pdf.output())


def _measure_ms(work: Callable[..., object], *arguments: str) -> float:
    start_time = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start_time)


def _format_latencies(times: list[float]) -> str:
    high = quantiles(times, n=20)[-1]
    return f"median {median(times):.0f} ms, 95th percentile {high:.0f}, slowest {max(times):.0f} (of {len(times):,})"
