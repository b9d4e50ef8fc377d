import json
from typing import Any

from django.db import migrations, models


def move_keys_to_secrets(apps: Any, schema_editor: Any) -> None:
    """Old versions too: staff can read those, cards under way use them, and a rollback brings one back."""
    from crews.editing.keys import without_keys
    from crews.secrets.store import seal

    versions, secrets = apps.get_model("crews", "CrewVersion").objects, apps.get_model("crews", "Secret").objects
    for pk in list(versions.values_list("pk", flat=True)):
        document, keys = without_keys(json.loads(versions.get(pk=pk).definition))
        for name, key in keys.items():
            secrets.get_or_create(name=name, defaults={"sealed": seal(key)})
        if keys:
            versions.filter(pk=pk).update(definition=json.dumps(document, ensure_ascii=False))


class Migration(migrations.Migration):
    dependencies = [
        ("crews", "0002_invitation_maker"),
    ]

    operations = [
        migrations.AddField(
            model_name="crewversion",
            name="comments",
            field=models.JSONField(default=list),
        ),
        migrations.RunPython(move_keys_to_secrets, migrations.RunPython.noop),
    ]
