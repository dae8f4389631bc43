"""client_ip, with PROXIES, PROXY_HEADER, IPV6_PREFIX and ALLOW."""

from ipaddress import ip_address

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from django_ratelimit_guard import client_ip
from tests.login.browsers import Browser, address
from tests.login.hashers import WRONG

PEER, CLIENT, FORGED, XFF = "10.0.0.1", "203.0.113.9", "198.51.100.7", "X-Forwarded-For"
OURS = ["10.0.0.0/8"]


@pytest.mark.parametrize(
    ("proxies", "header", "value", "expected"),
    [
        (0, XFF, CLIENT, PEER),
        (1, XFF, f"{FORGED}, {CLIENT}", CLIENT),
        (1, XFF, f"{FORGED}, {CLIENT}:51234", CLIENT),
        (1, XFF, "[2001:DB8:0::1]:8080", "2001:db8::1"),
        (1, XFF, "::FFFF:cb00:7109", CLIENT),
        (1, XFF, "fe80::1%eth0", "fe80::1"),
        (1, XFF, f"{FORGED}, nonsense", PEER),
        (1, XFF, f"{FORGED},", PEER),
        (1, XFF, "", PEER),
        (2, XFF, f"{FORGED},{CLIENT},192.0.2.80", CLIENT),
        (2, XFF, CLIENT, PEER),
        (OURS, XFF, f"{FORGED}, {CLIENT}, 10.1.1.1, 10.2.2.2", CLIENT),
        (OURS, XFF, f"{FORGED}, nonsense, 10.1.1.1", PEER),
        (["192.0.2.80"], XFF, CLIENT, PEER),
        (1, "cf-connecting-ip", CLIENT, CLIENT),
        (1, "X-Real-IP", f" {CLIENT} ", CLIENT),
        (1, "Fly-Client-IP", "2001:db8::1", "2001:db8::1"),
        (1, "Forwarded", f'for={FORGED}, For="[2001:db8::1]:47";proto=https', "2001:db8::1"),
        (1, "Forwarded", f'for="{FORGED}, by=x;for={CLIENT}', CLIENT),
        (1, "Forwarded", f"for={FORGED}, for=_hidden", PEER),
        (1, "CloudFront-Viewer-Address", "2001:db8::1:443", "2001:db8::1"),
        (1, "CloudFront-Viewer-Address", f"{CLIENT}:443", CLIENT),
    ],
)
def test_the_address(rf, configure, proxies, header, value, expected):
    configure(PROXIES=proxies, PROXY_HEADER=header)
    assert (
        client_ip(rf.get("/", REMOTE_ADDR=PEER, headers={XFF: FORGED, header: value})) == expected
    )


def test_a_unix_socket_is_one_of_our_proxies(rf, configure):
    configure(PROXIES=OURS)
    assert client_ip(rf.get("/", REMOTE_ADDR="", headers={XFF: CLIENT})) == CLIENT


@pytest.mark.parametrize("header", [XFF, "Forwarded", "CloudFront-Viewer-Address"])
@pytest.mark.parametrize("proxies", [1, OURS])
def test_any_header_gives_an_address(rf, configure, header, proxies):
    configure(PROXIES=proxies, PROXY_HEADER=header)
    pieces = st.sampled_from([*',;:[]%" \0', "for=", "::", CLIENT, "80"]) | st.text(max_size=3)

    @hypothesis_settings(
        derandomize=True,
        max_examples=60,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(pieces, max_size=8).map("".join))
    def read(value):
        found = client_ip(rf.get("/", REMOTE_ADDR=PEER, headers={header: value}))
        assert found == str(ip_address(found))

    read()


@pytest.mark.parametrize(
    ("proxies", "forwarded"),
    [(0, "198.51.100.{}"), (1, "198.51.100.{}, 203.0.113.9"), (1, "203.0.113.9:512{}")],
)
def test_a_changing_header_buys_nothing(clock, configure, checks, proxies, forwarded):
    configure(PROXIES=proxies)
    for number in range(10):
        Browser(PEER, "/sync/").log_in(password=WRONG, headers={XFF: forwarded.format(number)})
    assert checks() == 5


@pytest.mark.parametrize(("prefix", "expected"), [(64, 10), (48, 5), (128, 20)])
def test_ipv6_prefix(clock, configure, checks, prefix, expected):
    configure(IPV6_PREFIX=prefix)
    for number in range(20):
        Browser(f"2001:db8:0:{number % 2}::{number}", "/sync/").guess()
    assert checks() == expected


@pytest.mark.parametrize(
    ("proxies", "peer", "headers", "is_limited"),
    [
        (0, PEER, {}, False),
        (0, f"::ffff:{PEER}", {}, False),
        (0, PEER, {XFF: CLIENT}, True),
        (0, PEER, {"X-Real-IP": CLIENT}, True),
        (0, CLIENT, {XFF: PEER}, True),
        (1, PEER, {XFF: "10.9.9.9"}, False),
        (1, PEER, {XFF: f"10.9.9.9, {CLIENT}"}, True),
        (1, PEER, {XFF: "nonsense"}, True),
        (2, PEER, {XFF: CLIENT}, True),
    ],
)
def test_allow(clock, configure, checks, proxies, peer, headers, is_limited):
    configure(PROXIES=proxies, ALLOW=OURS)
    for _ in range(6):
        Browser(peer, "/sync/").log_in(password=WRONG, headers=headers)
    assert checks() == (5 if is_limited else 6)


@pytest.mark.parametrize(
    ("proxies", "peer", "headers", "warnings"),
    [
        (1, PEER, {}, 1),
        (1, CLIENT, {"CF-Connecting-IP": FORGED}, 1),
        (2, PEER, {XFF: CLIENT}, 1),
        (OURS, PEER, {}, 1),
        (OURS, CLIENT, {}, 0),
        (1, PEER, {XFF: CLIENT}, 0),
    ],
)
def test_one_warning_when_a_proxy_names_no_client(
    rf, configure, caplog, proxies, peer, headers, warnings
):
    configure(PROXIES=proxies)
    for _ in range(3):
        client_ip(rf.get("/", REMOTE_ADDR=peer, headers=headers))
    assert len(caplog.records) == caplog.text.count("HTTP_X_FORWARDED_FOR") == warnings


def test_one_warning_behind_an_undeclared_proxy(rf, caplog):
    client_ip(rf.get("/", REMOTE_ADDR=PEER))
    assert not caplog.records
    for number in range(3):
        client_ip(rf.get("/", REMOTE_ADDR=PEER, headers={XFF: address(number)}))
    assert caplog.text.count("sharing the proxy's counter") == 1
