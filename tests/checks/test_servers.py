"""The checks of what stands around the site."""

import django
import pytest

from tests.checks.helpers import found


@pytest.mark.parametrize(
    ("version", "proxies", "is_warned"),
    [
        ((5, 2, 12), 1, True),
        ((5, 2, 12), 0, False),
        ((5, 2, 13), 1, False),
        ((6, 0, 3), ["10.0.0.0/8"], True),
        ((6, 0, 4), 1, False),
        ((6, 1, 0), 1, False),
    ],
)
def test_a_django_that_believes_underscores(monkeypatch, configure, version, proxies, is_warned):
    monkeypatch.setattr(django, "VERSION", (*version, "final", 0))
    configure(PROXIES=proxies)
    assert [message[:4] for message in found()] == ["W017"] * is_warned
