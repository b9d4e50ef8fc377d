import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("crews", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Board",
            fields=[
                (
                    "crew",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="crews.crew",
                    ),
                ),
                ("revision", models.BigIntegerField(default=0)),
                ("wake_at", models.DateTimeField(null=True)),
                ("state", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Claim",
            fields=[
                ("job", models.CharField(max_length=300, primary_key=True, serialize=False)),
                ("holder", models.BigIntegerField(null=True)),
                ("until", models.DateTimeField()),
                ("tries", models.IntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("number", models.BigIntegerField()),
                ("status", models.CharField(default="new", max_length=12)),
                ("waiting_for", models.CharField(max_length=12, null=True)),
                ("reason", models.TextField(null=True)),
                ("progress", models.CharField(default="", max_length=300)),
                ("priority", models.CharField(max_length=8)),
                ("agent", models.CharField(max_length=64, null=True)),
                ("holder", models.CharField(max_length=254, null=True)),
                ("route", models.TextField(null=True)),
                ("handoffs", models.TextField()),
                ("spent", models.TextField()),
                ("answer", models.TextField(null=True)),
                ("output", models.TextField(null=True)),
                ("rating", models.SmallIntegerField(null=True)),
                ("queue", models.CharField(max_length=64, null=True)),
                ("queue_order", models.BigIntegerField()),
                ("overflow_at", models.DateTimeField(null=True)),
                ("wake_at", models.DateTimeField(null=True)),
                ("worker", models.BigIntegerField(null=True)),
                ("attempt", models.IntegerField(default=0)),
                ("run", models.TextField()),
                ("seq", models.IntegerField(default=0)),
                ("revision", models.BigIntegerField(default=0)),
                ("created_at", models.DateTimeField()),
                ("due_at", models.DateTimeField()),
                ("alert_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("reversed_at", models.DateTimeField(null=True)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="boards.task",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="boards.task",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="crews.crewversion",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
                ("key_fingerprint", models.CharField(max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("worker", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=300)),
                ("expires_at", models.DateTimeField()),
                ("taking_cards", models.BooleanField()),
            ],
        ),
        migrations.CreateModel(
            name="CaseSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Entry",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="boards.task",
                    ),
                ),
                ("at", models.DateTimeField()),
                ("marks", models.TextField()),
                ("took", models.BigIntegerField(null=True)),
                ("steps", models.IntegerField()),
                ("cost", models.BigIntegerField(null=True)),
                ("amounts", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Request",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="request",
                        serialize=False,
                        to="boards.task",
                    ),
                ),
                ("message", models.TextField()),
                ("attributes", models.TextField()),
                ("inputs", models.TextField()),
                ("requester", models.CharField(max_length=255, null=True)),
                ("external_id", models.CharField(max_length=255, null=True)),
                ("assignment", models.TextField(null=True)),
                ("recordings", models.TextField(null=True)),
                ("arm", models.CharField(max_length=48, null=True)),
                ("priority_given", models.BooleanField(default=False)),
                ("submitter", models.CharField(max_length=64)),
                ("submitter_name", models.CharField(max_length=254)),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("lane", models.CharField(max_length=120)),
                ("topic", models.CharField(max_length=32)),
                ("seq", models.IntegerField(null=True)),
                ("text", models.TextField(default="")),
                ("status", models.CharField(default="pending", max_length=8)),
                ("tries", models.IntegerField(default=0)),
                ("result", models.TextField(default="")),
                ("created_at", models.DateTimeField(db_index=True)),
                ("tried_at", models.DateTimeField(null=True)),
                ("next_at", models.DateTimeField(null=True)),
                ("quiet_until", models.DateTimeField(null=True)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="crews.crew",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="boards.task"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("stored_at", models.DateTimeField(db_index=True)),
                ("text", models.TextField()),
                ("content", models.BinaryField()),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="boards.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("turn", models.IntegerField()),
                ("call_id", models.TextField()),
                ("tool", models.CharField(max_length=64)),
                ("arguments", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("status", models.CharField(default="pending", max_length=12)),
                ("why", models.TextField()),
                ("agent_reason", models.TextField(blank=True)),
                ("note", models.TextField(blank=True)),
                ("decided_by", models.CharField(max_length=254, null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                (
                    "task",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="boards.task"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Evaluation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("repeats", models.SmallIntegerField()),
                ("budget", models.FloatField()),
                ("author", models.CharField(max_length=254)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(db_index=True, null=True)),
                ("stopped", models.TextField(blank=True)),
                ("score", models.FloatField(null=True)),
                ("cost", models.FloatField(null=True)),
                (
                    "crew",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"),
                ),
                (
                    "trial_crew",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="crews.crew"
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crewversion"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("written", models.TextField()),
                ("key", models.CharField(max_length=64)),
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("position", models.IntegerField()),
                ("outcome", models.CharField(default="pending", max_length=8)),
                ("problems", models.TextField()),
                ("approvals", models.TextField()),
                ("trace", models.TextField()),
                ("destination", models.CharField(max_length=64, null=True)),
                ("answer", models.TextField(null=True)),
                ("steps", models.IntegerField(default=0)),
                ("cost", models.FloatField(null=True)),
                ("seconds", models.FloatField(default=0)),
                (
                    "source",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="boards.task"
                    ),
                ),
                (
                    "evaluation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="attempts", to="boards.evaluation"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("seq", models.IntegerField()),
                ("kind", models.CharField(max_length=32)),
                ("data", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "task", "seq", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("sentence", models.TextField()),
                ("actor", models.CharField(max_length=254, null=True)),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="boards.task"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("fingerprint", models.CharField(max_length=64)),
                ("cards", models.TextField()),
                ("created_at", models.DateTimeField(db_index=True)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.CharField(max_length=64)),
                ("hours", models.SmallIntegerField()),
                ("start", models.DateTimeField()),
                ("counts", models.TextField()),
                ("bands", models.TextField()),
                ("band_sums", models.TextField()),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SavedCase",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("written", models.TextField()),
                ("key", models.CharField(max_length=64)),
                (
                    "case_set",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="cases", to="boards.caseset"
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="boards.task"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("seq", models.IntegerField()),
                ("kind", models.CharField(max_length=32)),
                ("data", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "task", "seq", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("leg", models.IntegerField()),
                ("agent", models.CharField(max_length=64, null=True)),
                ("seconds", models.FloatField(null=True)),
                ("model", models.CharField(max_length=200, null=True)),
                ("input_tokens", models.IntegerField(default=0)),
                ("output_tokens", models.IntegerField(default=0)),
                ("cached_tokens", models.IntegerField(default=0)),
                ("cost", models.FloatField(null=True)),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="boards.task"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("url", models.TextField()),
                ("events", models.TextField()),
                ("sealed_secret", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "crew",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Switches",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("writes_enabled", models.BooleanField(default=True)),
                ("paused", models.BooleanField(default=False)),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_row_of_switches")],
            },
        ),
        migrations.CreateModel(
            name="Wording",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("words", models.TextField()),
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="wording", to="boards.task"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Write",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("turn", models.IntegerField()),
                ("call_id", models.TextField()),
                ("tool", models.CharField(max_length=64)),
                ("arguments", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("status", models.CharField(max_length=12)),
                ("tries", models.IntegerField(default=0)),
                ("doubtful", models.BooleanField(default=False)),
                ("deadline", models.DateTimeField()),
                ("result", models.TextField(default="")),
                ("settled_by", models.CharField(max_length=254, null=True)),
                (
                    "task",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="boards.task"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("follower", models.CharField(max_length=16)),
                ("read_to", models.BigIntegerField(default=-1)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("crew", "follower"), name="one_bookmark_per_follower")],
            },
        ),
        migrations.AddConstraint(
            model_name="caseset",
            constraint=models.UniqueConstraint(fields=("crew", "name"), name="one_case_set_per_name"),
        ),
        migrations.AddField(
            model_name="entry",
            name="crew",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(fields=["submitter", "task"], name="request_by_submitter"),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("arm__isnull", False)), fields=["arm", "task"], name="request_by_arm"
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("external_id__isnull", False)),
                fields=["external_id"],
                name="request_by_external_id",
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("requester__isnull", False)),
                fields=["requester", "task"],
                name="request_by_requester",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["crew", "status", "id"], name="task_by_status"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", True)),
                fields=["crew", "status", "queue_order"],
                name="task_open",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["crew", "revision"], name="task_changed"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("agent__isnull", False)), fields=["crew", "agent", "id"], name="task_by_agent"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)), fields=["crew", "finished_at"], name="task_finished"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("queue__isnull", False)), fields=["crew", "queue", "queue_order"], name="task_queue"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("overflow_at__isnull", False)), fields=["crew", "overflow_at"], name="task_overflow"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("wake_at__isnull", False)), fields=["crew", "wake_at"], name="task_sleeping"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(condition=models.Q(("alert_at__isnull", False)), fields=["alert_at"], name="task_alert"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(condition=models.Q(("worker__isnull", False)), fields=["worker"], name="task_leased"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(condition=models.Q(("root__isnull", False)), fields=["root"], name="task_tree"),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.CheckConstraint(
                condition=models.Q(("queue", None), ("worker", None), _connector="OR"), name="task_queued_or_leased"
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["lane", "id"], name="delivery_log"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(condition=models.Q(("status", "failed")), fields=["tried_at"], name="delivery_failed"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("quiet_until__isnull", False)),
                fields=["lane", "quiet_until"],
                name="delivery_quiet",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("next_at__isnull", False)), fields=["next_at", "lane"], name="delivery_due"
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["status", "id"], name="approval_by_status"),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(fields=("crew", "hours", "agent", "start"), name="one_rollup_per_span"),
        ),
        migrations.AddIndex(
            model_name="write",
            index=models.Index(fields=["status"], name="write_by_status"),
        ),
        migrations.AddConstraint(
            model_name="write",
            constraint=models.UniqueConstraint(fields=("task", "turn", "call_id"), name="one_write_per_call"),
        ),
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(fields=["crew", "at", "task"], name="entry_by_time"),
        ),
    ]
