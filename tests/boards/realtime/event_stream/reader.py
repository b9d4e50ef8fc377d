"""A test client for a task's event stream."""

import json
from contextlib import ExitStack

import httpx2


class EventStreamReader(ExitStack):
    def __init__(self, url, task, credential, after=None):
        super().__init__()
        headers = {"Authorization": f"Bearer {credential}", "Accept": "text/event-stream"}
        headers |= {"Last-Event-ID": after} if after else {}
        options = {"headers": headers, "timeout": 30, "trust_env": False, "verify": False}
        self.response = self.enter_context(httpx2.stream("GET", f"{url}/api/v1/tasks/{task['id']}/events/", **options))
        self.events = []
        self.visible_text = ""
        self.last_id = after
        self._events = self._iter_events()

    def _iter_events(self):
        for line in self.response.iter_lines():
            field, _, value = line.partition(": ")
            if field == "id":
                self.last_id = value
            elif field == "data":
                event = json.loads(value)
                self.events.append(event)
                if event["kind"] in ("text", "retract"):
                    self.visible_text = self.visible_text + event["text"] if event["kind"] == "text" else ""
                yield event

    def wait_for_event(self, kind, visible_text=None):
        for event in self._events:
            if event["kind"] == kind and visible_text in (None, self.visible_text):
                return event
        raise AssertionError(f"The stream ended with no such {kind}: {self.events}")

    def read_event_kinds(self):
        """Read to the end, and return the event kinds, omitting `status` and collapsing consecutive `text` events."""
        list(self._events)
        kinds = [event["kind"] for event in self.events if event["kind"] != "status"]
        return [kind for kind, previous in zip(kinds, [None, *kinds], strict=False) if not kind == previous == "text"]
