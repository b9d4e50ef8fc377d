"""Streaming and attachments when the server and the worker are separate processes."""

from crews.agents.answer_marker import ANSWER_MARKER
from tests.boards.realtime.event_stream.reader import EventStreamReader
from tests.support.crews import build_support_crew
from tests.support.loopback import BlockedResponse
from tests.support.model import StreamedReply


def test_separate_worker_reads_the_attachment_and_its_answer_survives_a_redis_outage(cluster, model):
    web = cluster.start_process("serve", "--no-worker", "--port", 0)
    worker = cluster.start_process("worker")
    api = cluster.api(cluster.wait_until_serving(web))
    cluster.wait_for_output(worker, "The worker is ready")
    api.put("crews/support/", build_support_crew("http://127.0.0.1"))
    remainder = BlockedResponse(" 7731.")
    model.set_replies(billing=StreamedReply(f"{ANSWER_MARKER} It is", remainder))
    form = {"message": "The code?", "to": "billing", "stream": "true"}
    task = api.post("crews/support/tasks/", data=form, files={"attachments": ("notes.txt", b"The code is 7731.")})

    with EventStreamReader(web.url, task, task["token"]) as reader:
        reader.wait_for_event("text", visible_text="It is")
        cluster.redis.close()
        remainder.release()
        assert reader.read_event_kinds() == ["submitted", "text", "resolved"]
    assert reader.visible_text == "It is 7731."
    assert "The code is 7731." in model.requests[0].text
