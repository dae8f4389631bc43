"""The database store: its statements, and its errors."""

import logging
from contextlib import contextmanager

import pytest
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from django_ratelimit_guard import Limit
from django_ratelimit_guard.engine.engine import get_engine
from django_ratelimit_guard.models import Counter
from tests.stores.helpers import ALGORITHMS, both_views, logged, statuses

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb")


@pytest.fixture
def connection(store, configure):
    configure(AUDIT="off")
    connection = connections[get_engine().alias]
    connection.ensure_connection()
    return connection


@contextmanager
def without_the_table(connection):
    table = Counter._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} RENAME TO put_aside")
    try:
        yield
    finally:
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER TABLE put_aside RENAME TO {table}")


def test_a_fixed_window_is_one_statement(connection, serve, client, clock):
    serve(*both_views("2/m"))
    for status, pause in [(200, 0), (200, 0), (429, 0), (429, 60), (200, 0)]:
        with CaptureQueriesContext(connection) as queries:
            assert statuses(client, "/sync/", 1) == [status]
        assert [query["sql"].split()[0] for query in queries] == ["INSERT"]
        clock.tick(pause)


def test_a_request_has_two_indexes_to_keep(connection):
    with connection.cursor() as cursor:
        found = connection.introspection.get_constraints(cursor, Counter._meta.db_table).values()
    assert sorted(each["columns"] for each in found) == [["expires"], ["key"]]


def test_several_fixed_windows_are_one_statement_each(connection, serve, client):
    serve(*both_views("2/m", "5/h", "9/d"))
    with CaptureQueriesContext(connection) as queries:
        assert statuses(client, "/sync/", 1) == [200]
    assert [query["sql"].split()[0] for query in queries] == ["BEGIN", *["INSERT"] * 3, "COMMIT"]


@pytest.mark.parametrize(
    "options", [{"methods": "POST"}, {"when": lambda request: False}, {"key": lambda request: None}]
)
def test_no_query_for_a_rule_that_does_not_apply(connection, configure, serve, client, options):
    configure(RULES={"/elsewhere/*": "0/m"})
    serve(*both_views("0/m", **options))
    with CaptureQueriesContext(connection) as queries:
        assert statuses(client, "/sync/", 1) == [200]
    assert list(queries) == []


def test_a_missing_table_falls_back_and_names_the_fix(connection, serve, client, caplog):
    serve(*both_views("2/h"))
    with without_the_table(connection):
        assert statuses(client, "/sync/", 3) == [200, 200, 429]
    (record,) = logged(caplog, "store_failed")
    assert record.levelno == logging.ERROR
    assert Counter._meta.db_table in record.message
    assert f"migrate --database {connection.alias}" in record.message


@pytest.mark.parametrize("algorithm", ALGORITHMS[:2])
def test_an_error_in_our_sql_spares_the_callers_transaction(connection, algorithm):
    limit, groups = (
        Limit("2/h", name="x", algorithm=algorithm),
        Group.objects.using(connection.alias),
    )
    with without_the_table(connection), transaction.atomic(using=connection.alias):
        groups.create(name="before")
        assert limit.hit("client").degraded
        assert limit.peek("client").degraded
        limit.reset("client")
        groups.create(name="after")
    assert groups.count() == 2


@pytest.mark.stores("mariadb")
def test_a_table_that_cannot_hold_a_label_names_the_fix(connection, caplog):
    convert = f"ALTER TABLE {Counter._meta.db_table} CONVERT TO CHARACTER SET"
    with connection.cursor() as cursor:
        cursor.execute(f"{convert} latin1")
        decision = Limit("2/h", name="x").hit("山田")
        cursor.execute(f"{convert} utf8mb4")
    assert decision.degraded
    assert "utf8mb4" in logged(caplog, "store_failed")[0].message
