"""What holds for every view in the table of known views. It runs once for each site."""

import os
from importlib import import_module

import pytest
from django.conf import settings as site_settings
from django.core import checks, mail
from django.test import override_settings
from django.urls import resolve

from django_ratelimit_guard.login import table
from tests.support.smtp import Smtp

from .doors import EMAIL, Browser, add_user, approached, guess

site = import_module(f"{site_settings.SITE}.doors")

# The quick cut takes a few doors of each package just past their limits, in one set-up.
IS_QUICK = bool(os.environ.get("QUICK_CUT"))
RIGHT_TRIES, WRONG_TRIES = (6, 7) if IS_QUICK else (20, 100)
with_both_backends = pytest.mark.parametrize(
    "backend", ["guarded backend", *([] if IS_QUICK else ["plain backend"])], indirect=True
)
on_both_stores = pytest.mark.stores("sqlite", *[] if IS_QUICK else ["redis"])


def each(doors, only=lambda door: True):
    chosen = {label: door for label, door in doors.items() if only(door)}
    if IS_QUICK:
        chosen = {label: door for label, door in chosen.items() if label in site.QUICK}
    if not chosen:  # An empty list of parameters would show as a skip.
        return lambda test: None
    return pytest.mark.parametrize("door", chosen.values(), ids=list(chosen), indirect=True)


@pytest.fixture
def door(request, install):
    return install(request.param)


def assert_five_are_checked(secrets, responses, checked):
    assert [secret for secret in secrets if secret in checked] == secrets[:5]
    assert [each.status_code == 429 for each in responses] == [n >= 5 for n in range(WRONG_TRIES)]
    assert 1 < int(responses[5]["Retry-After"]) <= 900


def test_every_row_that_counts_something_has_a_door():
    rows, tried, doors = set(), set(), [*site.DOORS.values(), *site.RESETS.values()]
    # Some rows exist only under some settings.
    for needed in {tuple(door.settings.items()) for door in doors}:
        with override_settings(**dict(needed)):
            assert not table.problems()
            for package in site_settings.PACKAGES_TRIED:
                rows |= counting(each.row for each in table._load(package).rows)
            for door in (door for door in doors if door.settings == dict(needed)):
                tried |= counting(table._rows_of(resolve(door.url).func))
    assert rows
    assert not rows - tried


def counting(rows):
    return {(repr(row), row.form) for row in rows if any(guard.limits for guard in row.guards)}


@each(site.DOORS)
@on_both_stores
@with_both_backends
def test_right_secrets_are_never_refused(store, backend, door):
    for number in range(RIGHT_TRIES):
        browser = Browser()
        response = door.enter(browser)
        assert door.opened(browser, response), (number, response)


@each(site.DOORS)
@on_both_stores
@with_both_backends
def test_five_wrong_secrets_from_one_address_are_checked(store, backend, door, checked):
    # A guesser may start afresh, and so get a new session and a new code.
    browsers = [approached(door) for _ in range(2)]
    secrets, responses = guess(door, (browsers[n % 2] for n in range(WRONG_TRIES)))
    assert_five_are_checked(secrets, responses, checked)


@each(site.DOORS, lambda door: door.counts in ("user", "code"))
@on_both_stores
@with_both_backends
def test_five_wrong_codes_from_many_addresses_are_checked(store, backend, door, checked):
    browsers = [approached(door, n) for n in range(2 if door.counts == "user" else 1)]
    moving = (browsers[n % len(browsers)].move_to(n) for n in range(WRONG_TRIES))
    assert_five_are_checked(*guess(door, moving), checked)


@each(site.DOORS, lambda door: door.counts != "user")
def test_a_stranger_at_another_address_does_not_shut_the_door(door):
    guess(door, [approached(door, 1)] * WRONG_TRIES)
    browser = Browser(2)
    assert door.opened(browser, door.enter(browser))


@each(site.DOORS, lambda door: door.counts == "name")
def test_only_the_html_logins_are_challenged(door, configure):
    configure(CHALLENGE=True, CHALLENGE_LIMITS={"address": "1/d"})
    second = guess(door, [approached(door)] * 2)[1][1]
    is_api = any(each in door.url for each in ["api/", "auth/", "djoser/", "jwt/", "token/"])
    assert (second.status_code == 429) != is_api


@each(site.DOORS)
@pytest.mark.slow
def test_an_odd_secret_is_the_views_to_answer(door, configure, caplog):
    browser, secrets = approached(door), ["", "\0", "é" * 5000, "%ff\U0001f600"]
    guarded = [door.send(browser, secret).status_code for secret in secrets]
    assert not [each for each in caplog.records if each.name.startswith("django_ratelimit_guard")]
    configure(AUTO_GUARD=False)
    assert guarded == [door.send(browser, secret).status_code for secret in secrets]


def warnings_about(door):
    match = resolve(door.url)
    route = "/" + match.route.replace("^", "").partition("?")[0].removesuffix("$")
    messages = checks.run_checks(include_deployment_checks=True, tags=[checks.Tags.security])
    ours = [each for each in messages if "ratelimit" in each.id]
    return [each for each in ours if route in f"{each.obj} {each.msg}"]


@each({**site.DOORS, **site.RESETS})
def test_the_deploy_check_names_the_view_only_when_it_is_unguarded(door, configure):
    assert not warnings_about(door)
    configure(AUTO_GUARD=False)
    assert warnings_about(door)


@each(site.RESETS)
@on_both_stores
def test_one_address_may_ask_for_ten_resets(store, door):
    responses = [door.ask(Browser(), f"nobody{n}@example.com") for n in range(12)]
    assert [each.status_code == 429 for each in responses] == [False] * 10 + [True] * 2
    assert int(responses[10]["Retry-After"]) > 1


@each(site.RESETS)
@on_both_stores
def test_a_flood_of_resets_sends_three_mails_and_is_answered_as_usual(store, door):
    responses = [door.ask(Browser(n)) for n in range(8)]
    assert len({(each.status_code, each.get("Location"), each.content) for each in responses}) == 1
    assert [each.to for each in mail.outbox] == [[EMAIL]] * (3 if door.counts_mails else 8)


@each(site.RESETS)
@on_both_stores
def test_a_stranger_cannot_use_up_the_owners_mails(store, door):
    add_user("a1ice")
    spellings = ["a1ice@example.com", "alíce@example.com", "alice@exámple.com", "alice@example"]
    for number, email in enumerate(spellings * 4):
        door.ask(Browser(number), email)
    mail.outbox.clear()
    door.ask(Browser(50))
    assert [each.to for each in mail.outbox] == [[EMAIL]]


@each(site.RESETS, lambda door: door.login)
@on_both_stores
@with_both_backends
def test_a_locked_out_owner_gets_in_by_a_reset_that_a_stranger_has_flooded(store, backend, door):
    for number in range(4):
        door.ask(Browser(number + 1))
    owner = Browser()
    guess(door.login, [owner] * 5)
    assert door.login.enter(owner).status_code == 429
    door.ask(owner)
    door.finish(owner)
    assert door.login.opened(owner, door.login.enter(owner))


@each(site.RESETS)
@pytest.mark.slow
def test_mails_that_the_server_turns_away_are_free(door, start):
    server, browser = start(Smtp()), Browser()
    browser.raise_request_exception = False
    with override_settings(**server.settings):
        for server.reply in ["451 Try later"] * 4 + ["250 OK"]:
            door.ask(browser)
    assert [each["To"] for each in server.mails] == [EMAIL]
