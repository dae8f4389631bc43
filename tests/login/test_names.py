"""Names as people and scripts type them."""

from uuid import uuid4

import pytest
from django.contrib.auth.models import User

from django_ratelimit_guard.login import names
from tests.login.browsers import Browser


@pytest.fixture
def prepare_names(monkeypatch):
    field = User._meta.get_field("username")
    return lambda function: monkeypatch.setattr(field, "get_prep_value", function)


def test_spellings_that_the_models_field_takes_for_one_share_a_counter(prepare_names, clock):
    prepare_names(lambda name: name.replace("-", ""))
    assert [Browser().guess("al" + "-" * n + "ice")[0] for n in range(6)] == [200] * 5 + [429]


@pytest.mark.parametrize(
    ("prepare", "typed", "counted"),
    [
        (int, " 0042", "42"),
        (int, "0" * 400 + "42", "42"),
        (int, "bob", "bob"),
        (lambda name: uuid4(), "bob", "bob"),
    ],
)
def test_a_name_is_respelled_only_by_a_field_that_can(prepare_names, prepare, typed, counted):
    prepare_names(prepare)
    assert names.as_looked_up(typed) == counted


def test_a_name_with_a_nul_is_nobodys_and_reaches_no_query(django_assert_num_queries):
    alice = User.objects.get()
    with django_assert_num_queries(0):
        assert not names.is_own(alice, "a\0", has_proved=True)
