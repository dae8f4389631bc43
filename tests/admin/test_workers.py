"""The admin runs in this process, and the clients are served by others."""

import time

import pytest

from tests.operations.helpers import COUNTERS, OVERVIEW, press, table, text
from tests.support.servers import wait_until
from tests.support.traffic import burst, fetch


@pytest.mark.stores(slow=["sqlite", "postgres", "mariadb", "redis", "cluster", "local"])
def test_an_unlock_reaches_every_worker_and_their_refusals_the_overview(store, site, admin_client):
    url = site(workers=3, preload=True, ROOT_URLCONF="tests.admin.worker_urls").url + "/x/"
    refusals = []
    while len(set(refusals)) < 3:
        refusals += [each.data for each in burst(url, 60, 6) if each.status == 429]

    def is_in_the_overview():
        time.sleep(0.5)
        (row,) = table(admin_client.get(OVERVIEW), "Most refused addresses")
        return row.startswith("127.0.0.1 refused by api") and row.endswith(f" {len(refusals)}")

    wait_until(is_in_the_overview)
    page = admin_client.get(COUNTERS, {"q": "127.0.0.1"})
    assert "Cleared 1 counter." in text(press(admin_client, page, found=""))
    answers = burst(url, 50, 6)
    assert {each.status for each in answers} == {200}
    assert len({each.data for each in answers}) > 1
    assert fetch(url).status == 429


@pytest.mark.stores("sqlite")
def test_an_unlock_is_seen_by_other_processes(store, site, admin_client):
    url = site(workers=2, preload=True, ROOT_URLCONF="tests.admin.worker_urls").url + "/x/"
    assert [each.status for each in burst(url, 55, 4)].count(429) == 5
    press(admin_client, admin_client.get(COUNTERS, {"q": "127.0.0.1"}), found="")
    assert {each.status for each in burst(url, 20, 4)} == {200}
