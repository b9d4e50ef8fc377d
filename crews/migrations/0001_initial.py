import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                ("email", models.EmailField(max_length=254, unique=True)),
                ("roles", models.JSONField(default=dict)),
                ("is_active", models.BooleanField(default=True)),
                ("deactivations", models.IntegerField(default=0)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Attempts",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("count", models.IntegerField(default=0)),
                ("until", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Document",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=255)),
                ("listed_as", models.TextField(null=True)),
                ("digest", models.CharField(max_length=64)),
                ("size", models.IntegerField()),
                ("warnings", models.JSONField(default=list)),
                ("passage_count", models.IntegerField()),
                ("embedded_count", models.IntegerField(default=0)),
                ("embedder", models.TextField(default="")),
                ("added_by", models.CharField(max_length=254)),
                ("added_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("discard_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Invitation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("email", models.EmailField(blank=True, max_length=254)),
                ("roles", models.JSONField()),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("sealed", models.TextField()),
                ("updated_at", models.DateTimeField(auto_now=True)),
            ],
        ),
        migrations.CreateModel(
            name="ApiKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("roles", models.JSONField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("created_by", models.CharField(default="", max_length=254)),
                ("last_used_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("revoked_at", None)), fields=("name",), name="one_live_key_per_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("actor", models.CharField(max_length=254)),
                ("actor_id", models.CharField(max_length=64)),
                ("kind", models.CharField(max_length=16)),
                ("deed", models.TextField()),
                ("crew", models.CharField(max_length=64, null=True)),
                ("card", models.UUIDField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["kind", "id"], name="audit_by_kind"),
                    models.Index(fields=["crew", "id"], name="audit_by_crew"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Crew",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("slug", models.CharField(max_length=64, unique=True)),
                ("name", models.CharField(max_length=100)),
                ("paused", models.BooleanField(default=False)),
                ("stamp", models.BigIntegerField(default=0)),
                ("trial_budget", models.FloatField(null=True)),
                (
                    "trial_of",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
            managers=[
                ("with_trials", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Collection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                ("revision", models.BigIntegerField(default=0)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Agent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("slug", models.CharField(max_length=64)),
                ("name", models.CharField(max_length=100)),
                ("paused", models.BooleanField(default=False)),
                ("removed", models.BooleanField(default=False)),
                (
                    "crew",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="agents", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="CrewVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("definition", models.TextField()),
                ("discovered", models.TextField()),
                ("folder", models.TextField(blank=True)),
                ("author", models.CharField(max_length=254)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "crew",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="versions", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="crew",
            name="version",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="crews.crewversion"
            ),
        ),
        migrations.CreateModel(
            name="Original",
            fields=[
                (
                    "document",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="original",
                        serialize=False,
                        to="crews.document",
                    ),
                ),
                ("content", models.BinaryField()),
            ],
        ),
        migrations.AddField(
            model_name="document",
            name="collection",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="documents",
                to="crews.collection",
            ),
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("requester", models.CharField(max_length=255)),
                ("bound", models.TextField()),
                ("kind", models.CharField(max_length=4)),
                ("text", models.TextField()),
                ("card_id", models.UUIDField(db_index=True)),
                ("saved_at", models.DateTimeField()),
                ("corrected_by", models.CharField(max_length=254, null=True)),
                (
                    "crew",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("heading", models.TextField()),
                ("page", models.IntegerField(null=True)),
                ("text", models.TextField()),
                ("terms", models.BinaryField()),
                ("digest", models.BigIntegerField(db_index=True)),
                ("embedder", models.TextField(default="")),
                ("vector", models.BinaryField(default=b"")),
                (
                    "document",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="passages", to="crews.document"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollout",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("percent", models.PositiveSmallIntegerField()),
                ("author", models.CharField(max_length=254)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(null=True)),
                ("ending", models.CharField(blank=True, max_length=12)),
                (
                    "baseline",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crewversion"
                    ),
                ),
                (
                    "candidate",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="crews.crewversion"
                    ),
                ),
                (
                    "crew",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="rollouts", to="crews.crew"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="crew",
            name="rollout",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="crews.rollout"
            ),
        ),
        migrations.AddConstraint(
            model_name="collection",
            constraint=models.UniqueConstraint(fields=("crew", "name"), name="one_collection_per_name"),
        ),
        migrations.AddConstraint(
            model_name="agent",
            constraint=models.UniqueConstraint(fields=("crew", "slug"), name="one_agent_per_id"),
        ),
        migrations.AddConstraint(
            model_name="crewversion",
            constraint=models.UniqueConstraint(fields=("crew", "number"), name="one_version_per_number"),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(
                condition=models.Q(("discard_at__isnull", False)), fields=["discard_at"], name="document_discarded"
            ),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=models.UniqueConstraint(fields=("collection", "name"), name="one_document_per_name"),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(fields=["crew", "requester", "kind", "id"], name="memory_by_requester"),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(fields=["crew", "id"], name="memory_by_crew"),
        ),
    ]
