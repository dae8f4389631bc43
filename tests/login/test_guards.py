"""guard_login: what it lets through, counted in real password checks."""

import pytest
from django.conf import settings as django_settings
from django.contrib.auth.models import User
from django.test import Client

from django_ratelimit_guard import guard_login
from tests.login.browsers import COOKIE, LOGIN, Browser, address
from tests.login.hashers import RIGHT, WRONG
from tests.support.servers import reserve_port

pytestmark = pytest.mark.usefixtures("clock")

DOORS = [LOGIN, "/admin/login/", "/sync/", "/async/", "/rule/sync/", "/rule/async/", "/rule/twice/"]


def test_every_door_refunds_successes_and_stops_after_five_failures(checks):
    for number, door in enumerate(DOORS):
        name = User.objects.create_superuser(f"user{number}", password=RIGHT).username
        for _ in range(2):
            response = Browser(door=door).log_in(name)
            assert response.status_code == 302 and COOKIE in response.cookies, door
        before = checks()
        assert Browser(door=door).guess(name, 6) == [200] * 5 + [429], door
        assert Browser(door=door).log_in(name).status_code == 429
        assert checks() - before == 5, door


def test_doors_share_one_budget(checks):
    assert [Browser(door=door).guess()[0] for door in DOORS] == [200] * 5 + [429] * 2
    assert checks() == 5


def test_spellings_of_a_name_share_a_counter(store, checks):
    names = ["alice", " alice", "alice  ", "ａｌｉｃｅ", "\talice", "ALICE", "álice", "al\u200bice"]
    assert [Browser().guess(name)[0] for name in names] == [200] * 5 + [429] * 3
    assert checks() == 5


def test_one_address_gets_50_checks_on_200_accounts(crowd, checks):
    stranger = Browser(door="/sync/")
    for name in crowd:
        stranger.guess(name)
    assert checks() == 50


@pytest.mark.stores("sqlite", "redis")
def test_200_addresses_get_30_checks_and_the_known_browser_gets_in(store, checks):
    owner = Browser()
    owner.log_in()
    for number in range(200):
        Browser(address(number), "/sync/").guess()
    assert checks() == 1 + 30
    assert Browser().log_in().status_code == 429
    assert owner.log_in().status_code == 302


@pytest.mark.stores("sqlite", "redis")
def test_logging_in_to_ones_own_account_does_not_clear_the_address(store, crowd, checks):
    for name in crowd[:50]:
        assert Browser(door="/sync/").log_in().status_code == 302
        assert Browser(door="/sync/").guess(name) == [200]
    assert Browser().guess(crowd[50]) == [429]
    assert checks() == 100


@pytest.mark.parametrize("keeps_cookies", [False, True])
def test_logging_in_to_a_look_alike_erases_no_guesses(store, keeps_cookies):
    User.objects.create_user("álice", password=RIGHT)
    stranger, answers = Browser(), []
    for _ in range(7):
        answers += stranger.guess()
        (stranger if keeps_cookies else Browser()).log_in("álice")
    assert answers == [200] * 5 + [429] * 2


def test_blank_names_count_per_address():
    for number in range(35):
        assert Browser(address(number), "/sync/").guess(" " * (number % 2)) == [200]
    assert Browser().guess("", 6) == [200] * 5 + [429]
    assert Browser().log_in().status_code == 302


@pytest.mark.stores("sqlite", "redis")
@pytest.mark.parametrize(("lockout", "wait"), [(None, 900), ("1h", 3600)])
def test_tries_while_locked_out_do_not_extend_the_wait(store, configure, clock, lockout, wait):
    configure(LOGIN_LIMITS={"lockout": lockout})
    Browser().guess(times=5)
    for third in (3, 2, 1):
        assert Browser().log_in()["Retry-After"] == str(wait * third // 3)
        clock.tick(wait // 3)
    assert Browser().log_in().status_code == 302


@pytest.mark.stores("sqlite", "redis")  # A fixed window, and a sliding one.
def test_one_address_cannot_fill_the_account(store, clock, checks):
    for _ in range(4):
        Browser(door="/sync/").guess(times=10)
        assert Browser(address(1)).log_in().status_code == 302
        clock.tick(900)
    assert checks() == 24


def test_none_turns_a_limit_off(configure, checks):
    configure(LOGIN_LIMITS={"pair": None, "account": None, "address": "7/m"})
    Browser().guess(times=9)
    assert checks() == 7


def test_headers_show_only_the_pair():
    for number in range(29):
        Browser(address(number), "/sync/").guess()
    response = Browser().log_in(password=WRONG)
    assert response["RateLimit-Policy"] == '"login-pair";q=5;w=900'
    assert response["X-RateLimit-Remaining"] == "4"


def test_no_answer_tells_whether_the_account_exists():
    def answers(name):
        responses = [Browser(door="/sync/").log_in(name, WRONG) for _ in range(6)]
        return [(each.status_code, dict(each.headers), each.content) for each in responses]

    assert answers("alice") == answers("nobody")


def test_only_posts_count():
    Browser().guess(times=5)
    assert {Client().get(door).status_code for door in DOORS for _ in range(2)} == {200}


@pytest.mark.parametrize("ours_first", [False, True])
@pytest.mark.parametrize("door", [LOGIN, "/rule/sync/", "/reset/", "/rule-reset/"])
def test_a_post_that_fails_the_csrf_check_is_free(settings, door, ours_first):
    if ours_first:
        settings.MIDDLEWARE = [django_settings.MIDDLEWARE[-1], *django_settings.MIDDLEWARE[:-1]]
    form = {"username": "alice", "password": RIGHT, "email": "alice@example.com"}
    strict = Client(enforce_csrf_checks=True)
    assert {strict.post(door, form).status_code for _ in range(6)} == {403}
    assert Client().post(door, form).status_code == 302


def test_the_decorator_needs_no_middleware(settings, checks):
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    assert COOKIE in Browser().log_in().cookies
    assert Browser().guess(times=6) == [200] * 5 + [429]


def test_failures_count_under_atomic_requests(monkeypatch, checks):
    monkeypatch.setitem(django_settings.DATABASES["default"], "ATOMIC_REQUESTS", True)
    assert [Browser().log_in().status_code for _ in range(6)] == [302] * 6
    assert Browser().guess(times=6) == [200] * 5 + [429]


def test_an_allowed_address_is_not_limited_and_still_earns_the_cookie(configure, backend):
    configure(ALLOW=["192.0.2.0/24"])
    assert Browser().guess(times=7) == [200] * 7
    assert COOKIE in Browser().log_in().cookies


@pytest.mark.parametrize(("on_error", "last", "count"), [(None, 429, 5), ("deny", 503, 0)])
def test_with_the_store_down(configure, checks, on_error, last, count):
    rules = {"/bare/*": guard_login(on_error=on_error)}
    configure(STORE="redis", REDIS_URL=f"redis://127.0.0.1:{reserve_port()}", RULES=rules)
    assert Browser(door="/bare/sync/").guess(times=6)[-1] == last
    assert checks() == count


def test_field_names_the_posted_input(configure):
    configure(RULES={"/bare/*": guard_login(field="login")})
    for number in range(6):
        form = {"login": "alice", "username": f"decoy{number}"}
        Browser().post("/bare/sync/", form)
    assert Browser().log_in().status_code == 429


def test_nothing_happens_when_disabled(configure, backend):
    configure(ENABLED=False)
    assert Browser().guess(times=7) == [200] * 7
    assert COOKIE not in Browser().log_in().cookies


def test_the_plain_login_page_gives_way_to_the_sites(settings, tmp_path, client):
    assert b'name="password"' in client.get(LOGIN).content
    (tmp_path / "registration").mkdir()
    (tmp_path / "registration/login.html").write_text("Our own page")
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]
    assert client.get(LOGIN).content == b"Our own page"


def test_the_refusal_page_says_the_wait_in_words():
    Browser().guess(times=5)
    assert b"Try again in 15 minutes." in Browser().log_in(headers={"Accept": "text/html"}).content


def lower_case_names(get_response):
    def middleware(request):
        if "username" in request.POST:
            request.POST = request.POST.copy()
            request.POST["username"] = request.POST["username"].strip().lower()
        return get_response(request)

    return middleware


@pytest.mark.parametrize("typed", ["Alice", "alice+"])
def test_a_site_that_tidies_the_posted_name_still_logs_in(settings, client, typed):
    settings.MIDDLEWARE = [f"{__name__}.lower_case_names", *settings.MIDDLEWARE]
    body = f"username={typed}&password={RIGHT}"
    response = client.post("/accounts/login/", body, "application/x-www-form-urlencoded")
    assert response.status_code == 302, response.content
