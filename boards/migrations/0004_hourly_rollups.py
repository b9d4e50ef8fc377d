"""A viewer's days are made from rollups of hours, which were kept for only two days. This adds up the older ones."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

from django.db import migrations
from django.utils import timezone


def _hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def _sums_by_agent(entries: Iterable[Any]) -> dict[str, dict[str, Counter[str]]]:
    sums: dict[str, dict[str, Counter[str]]]
    sums = defaultdict(lambda: {"counts": Counter(), "bands": Counter(), "band_sums": Counter()})
    for entry in entries:
        marks, values = entry.marks[1:-1].split("\t"), {"t": entry.took, "s": entry.steps, "c": entry.cost}
        counts = dict.fromkeys(marks, 1) | json.loads(entry.amounts)
        bands = {f"{key}{int(math.log(value + 1, 1.04))}": value for key, value in values.items() if value is not None}
        for agent in ("", *(mark.removeprefix("agent:") for mark in marks if mark.startswith("agent:"))):
            sums[agent]["counts"].update(counts)
            sums[agent]["bands"].update(bands.keys())
            sums[agent]["band_sums"].update(bands)
    return sums


def add_up_old_hours(apps: Any, editor: Any) -> None:
    database, cutoff = editor.connection.alias, _hour_of(timezone.now() - timedelta(hours=47))
    rollup, entry = apps.get_model("boards", "Rollup"), apps.get_model("boards", "Entry")
    rollup.objects.using(database).filter(hours=1, start__lt=cutoff).delete()  # they were no longer kept true
    entries = entry.objects.using(database).filter(at__lt=cutoff).order_by("crew_id", "at")
    rows = entries.values_list("crew_id", "at", "marks", "took", "steps", "cost", "amounts", named=True)
    for (crew, hour), group in groupby(rows.iterator(), lambda row: (row.crew_id, _hour_of(row.at))):
        rollup.objects.using(database).bulk_create(
            rollup(crew_id=crew, agent=agent, hours=1, start=hour, **{name: json.dumps(sums[name]) for name in sums})
            for agent, sums in _sums_by_agent(group).items()
        )


class Migration(migrations.Migration):
    dependencies = [("boards", "0003_count_queued_by_agent")]
    operations = [migrations.RunPython(add_up_old_hours, migrations.RunPython.noop)]
