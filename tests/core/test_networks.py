import random
from ipaddress import ip_address, ip_network

import pytest

from django_ratelimit_guard.core.networks import NetworkTable, parse_network, spell


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        (" 203.0.113.7\n", "203.0.113.7"),
        ("203.0.113.7:51234", "203.0.113.7"),
        ("[203.0.113.7]", "203.0.113.7"),
        ('"203.0.113.7",', "203.0.113.7"),
        ("\u200e203.0.113.7\u00a0", "203.0.113.7"),
        ("203.0.113.7/32", "203.0.113.7"),
        ("203.0.113.7/24", "203.0.113.0/24"),
        ("203.0.113.0 / 24", "203.0.113.0/24"),
        ("203.0.113.0/255.255.255.0", "203.0.113.0/24"),
        ("::ffff:203.0.113.7", "203.0.113.7"),
        ("::ffff:203.0.113.7/120", "203.0.113.0/24"),
        ("64:ff9b::203.0.113.7", "203.0.113.7"),
        ("2001:DB8:0:0:1::7", "2001:db8::/64"),
        ("[2001:db8::7]:443", "2001:db8::/64"),
        ("fe80::1%eth0", "fe80::/64"),
        ("2001:db8::7/128", "2001:db8::7/128"),
        ("2001:db8::7/32", "2001:db8::/32"),
        ("[2001:db8::]/48", "2001:db8::/48"),
        ("[2001:db8::/48]", "2001:db8::/48"),
    ],
)
def test_a_network_is_read_as_people_paste_it(pasted, meant):
    assert spell(parse_network(pasted, 64)) == meant


@pytest.mark.parametrize(
    "text",
    [
        *("", "alice", "203.0.113", "203.0.113.*", "203.0.113.007", "203.0.113.7 8", "3405803783"),
        *("203.0.113.0/33", "203.0.113.0/", "203.0.113.0/-1", "::ffff:203.0.113.0/64"),
        *("203.0.113.1-203.0.113.9", "203.0.113.1, 203.0.113.2", "203.0.113.7\0", "\ud800"),
        pytest.param("1" * 100_000, id="long"),
    ],
    ids=ascii,
)
def test_anything_else_is_no_network(text):
    assert parse_network(text, 64) is None


@pytest.mark.parametrize(("size", "base"), [(32, 0xCB000000), (128, 0x20010DB8 << 96)])
def test_the_table_agrees_with_the_standard_library(size, base):
    chance, table, numbers = random.Random(size), NetworkTable(), {}
    for _ in range(300):
        length = chance.randint(size - 8, size)
        network = ip_network((base + chance.getrandbits(12), length), strict=False)
        numbers[network] = chance.choice([0, chance.randint(1, 1000)])
        table.put(spell(network), numbers[network])
    for _ in range(200):
        address = ip_address(base + chance.getrandbits(12))
        around = [number for network, number in numbers.items() if address in network]
        assert table.highest_around(str(address)) == max(around, default=0)


@pytest.mark.parametrize(
    ("network", "inside", "outside"),
    [
        ("203.0.0.0/15", "203.1.255.255", "203.2.0.0"),
        ("203.0.0.0/16", "203.0.255.255", "203.1.0.0"),
        ("0.0.0.0/0", "203.0.113.7", "::7"),
        ("2001:db8::/31", "2001:db9::7", "2001:dba::"),
        ("2001:db8::/32", "2001:db8:ffff::7", "2001:db9::"),
    ],
)
def test_a_wide_network_is_found_from_each_of_its_regions(network, inside, outside):
    table = NetworkTable()
    table.put(network, 7)
    assert (table.highest_around(inside), table.highest_around(outside)) == (7, 0)
