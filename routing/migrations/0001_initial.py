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
            name="Learner",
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
                ("read_to", models.BigIntegerField(default=0)),
                ("changes", models.BigIntegerField(default=0)),
                ("pressing_change", models.BigIntegerField(default=0)),
                ("last_removal", models.BigIntegerField(default=0)),
                ("tried_change", models.BigIntegerField(default=0)),
                ("tried_basis", models.CharField(default="", max_length=32)),
                ("tried_examples", models.IntegerField(default=0)),
                ("tried_at", models.DateTimeField(null=True)),
                ("seconds", models.FloatField(default=0)),
                ("note", models.TextField(default="")),
                ("stepped_back", models.TextField(default="")),
                ("judged_after", models.UUIDField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="FittedRouter",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("data", models.BinaryField()),
                ("basis", models.CharField(max_length=32)),
                ("knows", models.JSONField()),
                ("replaces_up_to", models.BigIntegerField()),
                ("examples", models.IntegerField()),
                ("embedder", models.TextField(null=True)),
                ("threshold", models.FloatField(null=True)),
                ("precision", models.FloatField(null=True)),
                ("fitted_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "crew",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="DailyTally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("counts", models.JSONField(default=dict)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("crew", "day"), name="one_tally_per_day")],
            },
        ),
        migrations.CreateModel(
            name="LabelledMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=32)),
                ("text", models.TextField()),
                ("destination", models.CharField(max_length=64, null=True)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("taught", "Taught"),
                            ("corrected", "Corrected by a person"),
                            ("confirmed", "Confirmed by a person"),
                            ("llm", "From the LLM's card"),
                        ],
                        max_length=12,
                    ),
                ),
                ("leave_to_llm", models.BooleanField(default=False)),
                ("stands_for", models.FloatField(default=1)),
                ("author", models.CharField(max_length=254, null=True)),
                ("card", models.UUIDField(null=True)),
                ("requester", models.CharField(max_length=255, null=True)),
                ("embedder", models.TextField(null=True)),
                ("embedding", models.BinaryField(null=True)),
                ("labelled_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="crews.crewversion",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["crew", "id"], name="example_by_crew"),
                    models.Index(
                        condition=models.Q(("requester__isnull", False)),
                        fields=["requester"],
                        name="example_by_requester",
                    ),
                ],
                "constraints": [models.UniqueConstraint(fields=("crew", "key"), name="one_example_per_key")],
            },
        ),
        migrations.CreateModel(
            name="Outcome",
            fields=[
                ("card", models.UUIDField(primary_key=True, serialize=False)),
                ("day", models.DateField()),
                ("tier", models.CharField(max_length=12)),
                ("to", models.CharField(max_length=64)),
                ("certainty", models.FloatField()),
                ("rules", models.JSONField(default=list)),
                ("sure_of", models.CharField(max_length=64, null=True)),
                ("ended_with", models.CharField(max_length=64)),
                ("checked", models.BooleanField(default=False)),
                ("label", models.CharField(max_length=64, null=True)),
                ("skipped", models.BooleanField(default=False)),
                ("lesson", models.CharField(default="", max_length=100)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["crew", "card"], name="outcome_by_crew"),
                    models.Index(
                        condition=models.Q(("sure_of__isnull", False)),
                        fields=["crew", "tier", "card"],
                        name="outcome_sure",
                    ),
                ],
            },
        ),
    ]
