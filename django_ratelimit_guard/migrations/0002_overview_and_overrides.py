from typing import Any

from django.db import migrations, models


def lay_out_counters(apps: Any, schema_editor: Any) -> None:
    """Change how the counters are stored, and not what they hold, so either layout works."""
    connection, quote = schema_editor.connection, schema_editor.quote_name
    table = apps.get_model("django_ratelimit_guard", "Counter")._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "mysql":
            # Refused clients can then be listed from this index alone.
            for name, index in connection.introspection.get_constraints(cursor, table).items():
                if index["columns"] == ["expires"]:
                    cursor.execute(
                        f"ALTER TABLE {table} DROP INDEX {quote(name)}, "
                        f"ADD INDEX {quote(name)} (expires, refused)"
                    )
        elif connection.vendor == "sqlite":
            # With rows in the order of their keys, a batch of pruning touches few pages.
            cursor.execute(
                "SELECT sql FROM sqlite_master WHERE tbl_name = %s AND sql IS NOT NULL "
                "ORDER BY type <> 'table'",
                [table],
            )
            create, *indexes = (sql for (sql,) in cursor.fetchall())
            cursor.execute(f"ALTER TABLE {table} RENAME TO {table}_old")
            cursor.execute(f"{create.removesuffix(' WITHOUT ROWID')} WITHOUT ROWID")
            cursor.execute(f'INSERT INTO {table} SELECT * FROM {table}_old ORDER BY "key"')
            cursor.execute(f"DROP TABLE {table}_old")
            for index in indexes:
                cursor.execute(index)


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_guard", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Ban",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("created", models.DateTimeField(verbose_name="since")),
                ("expires", models.BigIntegerField(db_index=True)),
                ("reason", models.CharField(blank=True, max_length=150, verbose_name="reason")),
                ("actor", models.CharField(blank=True, max_length=150, verbose_name="done by")),
                ("revision", models.BigIntegerField(db_index=True)),
                (
                    "network",
                    models.CharField(
                        db_index=True, max_length=43, verbose_name="address or network"
                    ),
                ),
            ],
            options={
                "verbose_name": "ban",
                "verbose_name_plural": "bans",
                "abstract": False,
                "default_permissions": ("view", "add", "delete"),
            },
        ),
        migrations.CreateModel(
            name="Override",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("created", models.DateTimeField(verbose_name="since")),
                ("expires", models.BigIntegerField(db_index=True)),
                ("reason", models.CharField(blank=True, max_length=150, verbose_name="reason")),
                ("actor", models.CharField(blank=True, max_length=150, verbose_name="done by")),
                ("revision", models.BigIntegerField(db_index=True)),
                ("name", models.CharField(max_length=150, verbose_name="limit")),
                ("client", models.CharField(db_index=True, max_length=191)),
                ("label", models.CharField(blank=True, max_length=150, verbose_name="client")),
                ("hashed_under", models.CharField(max_length=32)),
                ("replaces", models.BigIntegerField()),
                ("number", models.BigIntegerField(null=True)),
                ("seconds", models.BigIntegerField(null=True)),
            ],
            options={
                "verbose_name": "override",
                "verbose_name_plural": "overrides",
                "abstract": False,
                "default_permissions": ("view", "add", "delete"),
            },
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
                ("number", models.BigIntegerField(default=0)),
                ("series", models.CharField(max_length=32)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Summary",
            fields=[
                ("hour", models.BigIntegerField(primary_key=True, serialize=False)),
                ("rankings", models.TextField(default="{}")),
            ],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="auditentry",
            options={
                "default_permissions": ("view",),
                "verbose_name": "audit log entry",
                "verbose_name_plural": "audit log entries",
            },
        ),
        migrations.AddField(
            model_name="auditentry",
            name="reason",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=150, verbose_name="reason"
            ),
        ),
        migrations.AlterField(
            model_name="auditentry",
            name="action",
            field=models.CharField(
                choices=[
                    ("blocked", "Blocked"),
                    ("refused", "Refused"),
                    ("allowed", "Allowed"),
                    ("others", "Other clients refused"),
                    ("unlocked", "Unlocked"),
                    ("banned", "Banned"),
                    ("overridden", "Limit changed"),
                    ("ban_lifted", "Ban ended"),
                    ("override_lifted", "Override ended"),
                ],
                max_length=16,
                verbose_name="action",
            ),
        ),
        migrations.RunPython(
            lay_out_counters,
            migrations.RunPython.noop,
            atomic=False,
            hints={"model_name": "counter"},
        ),
    ]
