"""A board's tally gains each agent's queued cards, which take in those that are parked or backing off."""

import json
from typing import Any

from django.db import migrations
from django.db.models import Count


def count_queued(apps: Any, editor: Any) -> None:
    boards, cards = (
        apps.get_model("boards", name).objects.using(editor.connection.alias) for name in ("Board", "Task")
    )
    for board in boards.all():
        queued = cards.filter(crew=board.pk, status="queued").values_list("agent").annotate(Count("pk"))
        state = json.loads(board.state)
        state.setdefault("tally", {}).update({f"queued_for:{agent}": count for agent, count in queued})
        boards.filter(pk=board.pk).update(state=json.dumps(state))


class Migration(migrations.Migration):
    dependencies = [("boards", "0002_search")]

    operations = [migrations.RunPython(count_queued, migrations.RunPython.noop)]
