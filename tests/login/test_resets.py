"""Password reset."""

import re

import pytest
from django.contrib.auth import urls as stock_urls
from django.contrib.auth.models import User

from django_ratelimit_guard import auth_urls
from django_ratelimit_guard.auth import GuardedPasswordResetForm
from tests.login.browsers import Browser, address
from tests.login.hashers import RIGHT

pytestmark = pytest.mark.usefixtures("clock")

RESET = "/accounts/password_reset/"
SPELLINGS = ["alice@example.com", "ALICE@example.com", " alice@EXAMPLE.com ", "Alice@Example.Com"]


def ask(email, number=0, url=RESET):
    return Browser(address(number)).post(url, {"email": email})


def test_auth_urls_has_djangos_paths_and_names():
    ours, stock = (
        [(str(each.pattern), each.name) for each in module.urlpatterns]
        for module in (auth_urls, stock_urls)
    )
    assert ours == stock


@pytest.mark.stores("sqlite", "redis")
def test_three_mails_an_hour_however_the_address_is_spelled(store, mailoutbox, clock):
    assert {ask(email, n).status_code for n, email in enumerate(SPELLINGS * 2)} == {302}
    assert len(mailoutbox) == 3
    clock.tick(3600)
    ask(SPELLINGS[0])
    assert len(mailoutbox) == 4


def test_the_guard_counts_every_post_at_every_door():
    doors = ["/reset/", "/async-reset/", "/rule-reset/"]
    assert {ask(SPELLINGS[n], n, doors[n]).status_code for n in range(3)} == {302}
    assert {ask(SPELLINGS[3], 3, door).status_code for door in doors} == {429}
    answers = [ask(f"{n}@example.com", 9, doors[n % 3]).status_code for n in range(13)]
    assert answers == [302] * 10 + [429] * 3


@pytest.mark.parametrize("url", [RESET, "/reset/"])
def test_known_and_unknown_addresses_get_the_same_answers(url):
    def answers(email, number):
        responses = [ask(email, number, url) for _ in range(11)]
        return [(each.status_code, dict(each.headers), each.content) for each in responses]

    known = answers("alice@example.com", 1)
    assert known == answers("nobody@example.com", 2)
    assert known[-1][0] == 429


def test_look_alike_addresses_do_not_spend_the_owners_mails(store, mailoutbox):
    for _ in range(3):
        ask("alice@exámple.com")
    assert mailoutbox == []
    User.objects.create_user("mallory", "alice@exámple.com", RIGHT)
    for _ in range(3):
        ask("alice@exámple.com")
    ask("alice@example.com", 1)
    assert [mail.to[0] for mail in mailoutbox] == ["alice@exámple.com"] * 3 + ["alice@example.com"]


def test_a_new_browser_gets_in_by_a_reset_while_a_stranger_floods_both_forms(mailoutbox):
    for number in range(35):
        Browser(address(number), "/sync/").guess()
        ask("alice@example.com", number)
    owner = Browser()
    assert owner.log_in().status_code == 429
    assert owner.post(RESET, {"email": "alice@example.com"}).status_code == 302
    assert len(mailoutbox) == 3
    form_url = owner.client.get(re.search(r"/accounts/reset/\S+", mailoutbox[-1].body)[0]).url
    owner.post(form_url, {"new_password1": "brand new", "new_password2": "brand new"})
    assert owner.log_in(password="brand new").status_code == 302
    assert Browser().log_in(password="brand new").status_code == 429


@pytest.mark.parametrize(("limits", "mails"), [({}, 3), ({"email": None}, 5)])
def test_the_form_works_without_a_request(configure, mailoutbox, limits, mails):
    configure(RESET_LIMITS=limits)
    for _ in range(5):
        form = GuardedPasswordResetForm({"email": "alice@example.com"})
        assert form.is_valid()
        form.save(domain_override="example.com")
    assert len(mailoutbox) == mails
