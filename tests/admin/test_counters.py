import pytest
from django.contrib.admin import AdminSite
from django.urls import NoReverseMatch, path, reverse

from django_ratelimit_guard import Limit, ratelimit
from django_ratelimit_guard.admin import AuditEntryAdmin, CounterAdmin, counters
from django_ratelimit_guard.models import AuditEntry, Counter
from django_ratelimit_guard.stores import local
from tests.operations.helpers import (
    AUDIT,
    COUNTERS,
    OVERVIEW,
    UNLOCK,
    hit,
    link,
    live,
    press,
    rows,
    staff,
    status,
    text,
    tokens,
    view,
)

API = Limit("3/15m", name="api")
FIELD = Limit("3/15m", key="field:name", name="field")


def test_lists_live_counters_with_the_blocked_first(store, clock, admin_client):
    hit(Limit("3/m", name="brief"), "192.0.2.3")
    hit(API, "192.0.2.1")
    hit(API, "192.0.2.2", 5)
    clock.tick(60)
    before = status()
    page = admin_client.get(reverse("admin:django_ratelimit_guard_counter_changelist"))
    assert rows(page) == [
        "192.0.2.2 api 3 in 15 minutes 3 of 3 2 Blocked 14 minutes left Unlock",
        "192.0.2.1 api 3 in 15 minutes 1 of 3 0 Not blocked resets in 14 minutes Unlock",
    ]
    assert 'width="33%"' in page.text
    assert "2 counters" in text(page)
    assert "partial" not in text(page)
    assert status() == before


def test_filters_by_state_and_limit(store, clock, admin_client):
    hit(API, "192.0.2.1")
    hit(API, "192.0.2.2", 3)
    hit(FIELD, "bob", 3)
    hit(Limit("1/m", name="trial", shadow=True), "192.0.2.4", 2)

    def clients(page):
        return sorted(row.split()[0] for row in rows(page))

    def follow(page, words):
        return admin_client.get(COUNTERS + link(page, words))

    page = admin_client.get(COUNTERS)
    assert clients(follow(page, "Blocked")) == ["192.0.2.2", "bob"]
    assert clients(follow(page, "Would be blocked")) == ["192.0.2.4"]
    assert clients(follow(page, "Not blocked")) == ["192.0.2.1"]
    assert clients(follow(page, "api")) == ["192.0.2.1", "192.0.2.2"]
    assert clients(follow(follow(page, "api"), "Blocked")) == ["192.0.2.2"]


def test_pages_show_each_counter_once(store, clock, admin_client, monkeypatch):
    monkeypatch.setattr(CounterAdmin, "list_per_page", 4)
    for number in range(10):
        hit(FIELD, f"user{number}")
    first = admin_client.get(COUNTERS)
    pages = [first, *(admin_client.get(COUNTERS + link(first, number)) for number in "23")]
    assert [len(rows(page)) for page in pages] == [4, 4, 2]
    assert len({row for page in pages for row in rows(page)}) == 10
    assert rows(admin_client.get(COUNTERS, {"p": 99})) == rows(pages[2])


@pytest.mark.stores("local")
def test_a_partial_result_says_so_and_offers_the_rest(store, admin_client, monkeypatch):
    monkeypatch.setattr(local, "_SCAN_BATCH", 3)
    monkeypatch.setattr(counters, "LIST_BUDGET", 0)
    for number in range(10):
        hit(FIELD, f"user{number}")
    page = admin_client.get(COUNTERS)
    assert "This result is partial" in text(page)
    assert "At least 3 counters" in text(page)
    whole = admin_client.get(COUNTERS + link(page, "Read them all"))
    assert len(rows(whole)) == 10
    assert "partial" not in text(whole)


@pytest.mark.stores("redis")
def test_redis_is_never_sent_keys(store, redis_server, admin_client):
    hit(API, "192.0.2.1")
    redis_server.client.config_resetstat()
    assert len(rows(admin_client.get(COUNTERS, {"q": "192.0.2.1"}))) == 1
    commands = redis_server.client.info("commandstats")
    assert "cmdstat_scan" in commands
    assert "cmdstat_keys" not in commands


def test_markup_is_shown_as_text(clock, admin_client):
    markup = '"><script>alert(1)</script>'
    hit(Limit("1/h", key="field:name", name="<b>&x=1"), markup, 2)
    found = admin_client.get(COUNTERS, {"q": markup})
    assert rows(found)[0].startswith(f"{markup} <b>&x=1")
    assert len(rows(admin_client.get(COUNTERS + link(found, "&lt;b&gt;&amp;x=1")))) == 1
    hit(Limit("1/h", key="field:name", name="other"), markup)
    advised = press(admin_client, found, row=tokens(found))
    assert f"still blocks {markup}" in text(advised)
    for page in (found, advised, admin_client.get(OVERVIEW), admin_client.get(AUDIT)):
        assert markup in text(page)
        assert "<script>alert" not in page.text
        assert "<b>" not in page.text


ODD = ["", "0", "-1", "²", "9" * 5000, "%00", "%ED%A0%80", "%FF", "%F0%9F%98%80", "(%5B*", "a:b"]


@pytest.mark.stores("postgres", "mariadb", "redis")
def test_odd_query_strings_cause_no_error(store, admin_client):
    hit(API, "192.0.2.1", 4)
    for value in ODD:
        for query in ("q={0}", "search={0}", "p={0}&state={0}&limit={0}&all={0}"):
            assert "not answering" not in text(
                admin_client.get(f"{COUNTERS}?{query.format(value)}")
            )
        for name in ("q", "search", "p", "name", "time__gte", "o"):
            page = admin_client.get(f"{AUDIT}?{name}={value}")
            assert page.status_code == 302 or "can't be read" not in text(page)
        form = {"row": value, "selected": value}
        assert admin_client.post(f"{UNLOCK}?search={value}&p={value}", form).status_code == 302
    assert live() == [("api", "192.0.2.1")]


def test_staff_with_no_permission_see_nothing(client):
    hit(API, "192.0.2.1", 4)
    nobody = staff()
    for url in (COUNTERS, OVERVIEW, AUDIT, UNLOCK):
        assert nobody.get(url).status_code == nobody.post(url).status_code == 403
        assert client.get(url).url.startswith("/admin/login/")
    assert "Rate limits" not in text(nobody.get("/admin/"))


def test_staff_who_may_view_cannot_unlock(admin_client):
    hit(API, "192.0.2.1", 4)
    (token,) = tokens(admin_client.get(COUNTERS))
    viewer = staff("view_counter")
    page = viewer.get(COUNTERS, {"q": "192.0.2.1"})
    assert len(rows(page)) == 1
    assert "Unlock" not in text(page)
    assert viewer.get(OVERVIEW).status_code == 200
    assert viewer.get(AUDIT).status_code == 403
    for form in ({"row": token}, {"selected": token}, {"q": "192.0.2.1"}):
        assert viewer.post(UNLOCK, form).status_code == 403
    assert live() == [("api", "192.0.2.1")]
    staff("view_counter", "unlock_counter").post(UNLOCK, {"row": token})
    assert live() == []


@pytest.mark.parametrize("model", ["counter", "auditentry"])
@pytest.mark.parametrize("action", ["change", "delete", "history"])
def test_rows_have_no_pages_of_their_own(model, action, admin_client):
    with pytest.raises(NoReverseMatch):
        reverse(f"admin:django_ratelimit_guard_{model}_{action}", args=[1])
    root = f"/admin/django_ratelimit_guard/{model}/"
    assert admin_client.get(f"{root}1/{action}/").status_code == 404
    assert admin_client.get(f"{root}add/").status_code == 404


def test_on_a_custom_site(serve, admin_client):
    site = AdminSite(name="support")
    site.register(Counter, CounterAdmin)
    site.register(AuditEntry, AuditEntryAdmin)
    serve(path("support/", site.urls))
    hit(API, "192.0.2.1", 4)
    urls = [url.replace("/admin/", "/support/") for url in (COUNTERS, OVERVIEW, AUDIT)]
    pages = [admin_client.get(url) for url in urls]
    for page in pages:
        assert "192.0.2.1" in text(page)
        assert '"/admin/' not in page.text
    assert press(admin_client, pages[0], row=tokens(pages[0])).request["PATH_INFO"] == urls[0]
    assert live() == []


@pytest.mark.stores("sqlite", "redis")
def test_a_shadow_limit_shows_whom_it_would_refuse(store, clock, serve, client, admin_client):
    serve(path("new/", ratelimit("2/m", name="trial", shadow=True)(view)))
    responses = [client.get("/new/") for _ in range(5)]
    assert {response.status_code for response in responses} == {200}
    assert not [name for each in responses for name in each.headers if "ratelimit" in name.lower()]
    assert rows(admin_client.get(COUNTERS)) == [
        "127.0.0.1 trial shadow 2 in 1 minute 2 of 2 3 Would be blocked 1 minute left Unlock"
    ]
    assert status("--blocked") == []
    assert "Blocked (shadow) trial 127.0.0.1 3 /new/" in rows(admin_client.get(AUDIT))[0]
    overview = text(admin_client.get(OVERVIEW))
    assert "0 refusals in the last 24 hours" in overview
    assert "127.0.0.1 trial shadow 3" in overview
