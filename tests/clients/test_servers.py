"""The client's address behind real servers that treat forwarding headers in their own way."""

import pytest

from tests.support.nginx import Nginx
from tests.support.traffic import fetch

FORGED = {"X-Forwarded-For": "198.51.100.7"}
WARNING = "RATELIMIT_GUARD['PROXIES'] is set"


@pytest.fixture
def behind_nginx(site, start):
    def serve(server, proxies, **options):
        urls = "tests.login.urls"
        served = site(server, workers=1, guard={"PROXIES": proxies}, ROOT_URLCONF=urls, **options)
        url = start(Nginx(served)).url + "/address/"
        return served, lambda headers: fetch(url, headers=headers, source="127.0.0.2").json()

    return serve


def test_uwsgi_pass_gives_the_client_as_the_peer(behind_nginx):
    _, address = behind_nginx("uwsgi", 0)
    assert [address({}), address(FORGED)] == ["127.0.0.2"] * 2


@pytest.mark.slow
def test_counting_uwsgi_pass_as_a_proxy_is_warned_of(behind_nginx):
    served, address = behind_nginx("uwsgi", 1)
    assert [address({}), address(FORGED)] == ["127.0.0.2", "198.51.100.7"]
    assert served.log.count(WARNING) == 1


def test_waitress_drops_the_header_and_is_warned_of(behind_nginx):
    served, address = behind_nginx("waitress", 1)
    assert [address({}), address(FORGED)] == ["127.0.0.1"] * 2
    assert served.log.count(WARNING) == 1


@pytest.mark.slow
def test_waitress_as_the_docs_set_it_up(behind_nginx):
    served, address = behind_nginx("waitress", 1, options=["--no-clear-untrusted-proxy-headers"])
    assert [address({}), address(FORGED)] == ["127.0.0.2"] * 2
    assert WARNING not in served.log
