from django.db import migrations, models

from django_ratelimit_guard.models import KeyField


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("time", models.DateTimeField(db_index=True, verbose_name="time")),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("blocked", "Blocked"),
                            ("refused", "Refused"),
                            ("allowed", "Allowed"),
                            ("others", "Other clients refused"),
                            ("unlocked", "Unlocked"),
                        ],
                        max_length=16,
                        verbose_name="action",
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=150, verbose_name="limit")),
                ("label", models.CharField(blank=True, max_length=150, verbose_name="client")),
                ("key", models.CharField(blank=True, db_index=True, max_length=191)),
                ("shadow", models.BooleanField(default=False, verbose_name="shadow")),
                ("count", models.BigIntegerField(default=1, verbose_name="count")),
                ("route", models.CharField(blank=True, max_length=150, verbose_name="route")),
                ("actor", models.CharField(blank=True, max_length=150, verbose_name="done by")),
            ],
            options={
                "verbose_name": "audit entry",
                "verbose_name_plural": "audit log",
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Counter",
            fields=[
                ("key", KeyField(max_length=191, primary_key=True, serialize=False)),
                ("name", models.TextField(default="")),
                ("label", models.TextField(default="")),
                ("policy", models.TextField(default="")),
                ("blocked_above", models.BigIntegerField(default=0)),
                ("used", models.BigIntegerField(default=0)),
                ("refused", models.BigIntegerField(default=0)),
                ("refused_before", models.BigIntegerField(default=0)),
                ("expires", models.BigIntegerField(db_index=True, default=0)),
                ("state", models.BinaryField(null=True)),
            ],
            options={
                "verbose_name": "counter",
                "verbose_name_plural": "counters",
                "permissions": [("unlock_counter", "Can unlock counter")],
                "default_permissions": ("view",),
            },
        ),
    ]
