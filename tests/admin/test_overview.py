import re
from datetime import timedelta

from django_ratelimit_guard import Limit
from tests.operations.helpers import OVERVIEW, hit, text

API = Limit("1/m", name="api")


def test_shows_health_and_the_refusals_of_24_hours(store, clock, admin_client):
    for hours, address, refusals in [
        (0, "192.0.2.1", 7),
        (2, "192.0.2.2", 4),
        (23, "192.0.2.3", 2),
    ]:
        clock.tick(hours * 3600)
        hit(API, address, refusals + 1)
    hit(Limit("0/m", name="closed"), "192.0.2.3")
    response = admin_client.get(OVERVIEW)
    page = text(response)
    assert "Answered in" in page
    assert "Closed: the store is in use" in page
    assert "7 refusals in the last 24 hours" in page
    assert "Limits that refused most api 6 closed 1" in page
    assert "Most refused clients 192.0.2.2 api 4 192.0.2.3 api 2 192.0.2.3 closed 1" in page
    assert re.findall(r'height="(\d+)%"', response.text) == ["100", *["0"] * 22, "75"]


def test_exposes_a_wrong_proxy_setting(configure, admin_client):
    proxied = {"REMOTE_ADDR": "10.0.0.1", "HTTP_X_FORWARDED_FOR": "203.0.113.9"}
    page = text(admin_client.get(OVERVIEW, **proxied))
    assert "Address 10.0.0.1" in page
    assert "PROXIES 0" in page
    assert "a proxy that is not believed" in page
    for proxies, shown in [(1, "1"), (["10.0.0.0/8", "::1"], "10.0.0.0/8, ::1/128")]:
        configure(PROXIES=proxies)
        page = text(admin_client.get(OVERVIEW, **proxied))
        assert "Address 203.0.113.9" in page
        assert f"PROXIES {shown}" in page
        assert "not believed" not in page


def test_says_when_limits_or_the_audit_log_are_off(configure, admin_client):
    configure(ENABLED=False, AUDIT="off")
    page = text(admin_client.get(OVERVIEW))
    assert "nothing is being limited" in page
    assert "refusals are not recorded" in page


def test_the_overview_shows_a_client_that_has_been_refused_for_over_a_day(clock, admin_client):
    limit = Limit("2/h", name="api", algorithm="token_bucket")
    for _ in range(30 * 6):  # A request every ten minutes, for 30 hours.
        limit.hit("192.0.2.1")
        clock.tick(timedelta(minutes=10))
    assert " 0 refusals in the last 24 hours" not in text(admin_client.get(OVERVIEW))
