"""The replay benchmark reads its log as people save it."""

import pytest

from tests.bench.attack_log import read_failures

LOG = "second,address,account\n5,192.0.2.1,root\n1234,2001:db8::1,zoë\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_failures(tmp_path / "log.csv")

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        "\ufeff" + LOG.replace("\n", "\r\n\r\n"),
        "Failed logins\n" + LOG.replace(",", " ; "),
        'Account\tPort\tSecond\tAddress\n"zoë"\t22\t1.234E+03\t2001:DB8::1\nroot\t22\t5\t192.0.2.1',
    ],
    ids=["clean", "windows", "title", "reordered"],
)
def test_a_log_as_people_save_it(read, text):
    assert read(text) == [(5, "192.0.2.1", "root"), (1234, "2001:db8::1", "zoë")]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("1234", "1.234", "Line 3: The second is '1.234'"),
        ("192.0.2.1", "host", "Line 2: 'host'"),
        ("root", "", "Line 2: The account is empty"),
        ("root", "ro,ot", "Line 2: It has more cells"),
        ("second", "time", "no header"),
    ],
)
def test_what_is_unclear_is_named(read, old, new, words):
    with pytest.raises(ValueError, match=words):
        read(LOG.replace(old, new))
