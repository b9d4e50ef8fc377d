"""A simulated LLM, which speaks Chat Completions on loopback and takes no notice of the examples in its prompt."""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from benchmarks.routing.datasets import Dataset

ACCURACY = 0.9


def simulate_choices(dataset: Dataset) -> dict[str, str | None]:
    """Return the LLM's choice for each message: its label with probability `ACCURACY`, else another agent."""
    rng, ids = random.Random(1), [agent["id"] for agent in dataset.agents]
    return {
        row["text"].strip(): row["agent"]
        if rng.random() < ACCURACY
        else rng.choice([other for other in ids if other != row["agent"]])
        for row in dataset.train
    }


@contextmanager
def run_simulated_llm(choices: dict[str, str | None]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(_build_reply(request, choices)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def _build_reply(request: Any, choices: dict[str, str | None]) -> Any:
    text = "Done."
    if request["model"] == "router":
        instructions, question = (message["content"] for message in request["messages"])
        choice = choices[question.rpartition("<request>")[2].removesuffix("</request>").strip()]
        offered = f"- {choice}:" in instructions  # a shortlist can leave it out
        text = json.dumps({"agent": choice if offered else None, "confidence": 0.9, "reason": "It fits."})
    answer = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    head = {"id": "simulated", "object": "chat.completion", "created": 1, "model": request["model"]}
    return head | {"choices": [answer], "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}}
