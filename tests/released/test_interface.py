"""A program written against the release finds every name, argument, setting and flag."""

import logging
from functools import partial
from inspect import Parameter, iscoroutinefunction, signature
from pathlib import Path
from pkgutil import resolve_name

import pytest
from django.core.checks import run_checks
from django.core.management import call_command, load_command_class
from django.template.loader import get_template
from django.urls import reverse

import django_ratelimit_guard
from django_ratelimit_guard import Decision, Limit, client_ip, compat, signals, unlock
from django_ratelimit_guard.models import AuditEntry, Counter
from tests.released import scenes
from tests.released.scenes import ADDRESS
from tests.support.redis_servers import Redis

PACKAGE = "django_ratelimit_guard"
ALL = (None,)

# fmt: off
SIGNATURES = {
    "ratelimit": lambda *limits, key="ip", name=None, methods=None, when=None, succeeded=None,
        block=True, on_error=None, **limit_options: ...,
    "Limit": lambda rate, key="ip", *, name=None, algorithm=None, burst=None, cost=1, lockout=None,
        shadow=False, clear_on_success=False, mask=None: ...,
    "Limit.hit": lambda self, who, cost=None: ...,
    "Limit.ahit": lambda self, who, cost=None: ...,
    "Limit.peek": lambda self, who: ...,
    "Limit.apeek": lambda self, who: ...,
    "Limit.reset": lambda self, who: ...,
    "Limit.areset": lambda self, who: ...,
    "guard_login": lambda field="username", succeeded=None, on_error=None: ...,
    "guard_password_reset": lambda field="email", on_error=None: ...,
    "Decision": lambda allowed, name=None, limit=None, window=None, remaining=None, retry_after=0,
        reset_after=0, degraded=False: ...,
    "Decision.as_dict": lambda self: ...,
    "Decision.refund": lambda self: ...,
    "Decision.arefund": lambda self: ...,
    "get_decision": lambda request: ...,
    "RateLimitExceeded": lambda decision: ...,
    "client_ip": lambda request: ...,
    "unlock": lambda value, name=None: ...,
    "middleware.RateLimitMiddleware": lambda get_response: ...,
    "contrib.drf.throttle": lambda *limits, **options: ...,
    "contrib.ninja.throttle": lambda *limits, **options: ...,
    "compat.ratelimit": lambda group=None, key=None, rate=None, method=ALL, block=True: ...,
    "compat.is_ratelimited": lambda request, group=None, fn=None, key=None, rate=None, method=ALL,
        increment=False: ...,
    "compat.get_usage": lambda request, group=None, fn=None, key=None, rate=None, method=ALL,
        increment=False: ...,
    "testing.reset": lambda: ...,
}
# fmt: on
BASES = {
    "RateLimitExceeded": "builtins.Exception",
    "auth.GuardedModelBackend": "django.contrib.auth.backends.ModelBackend",
    "auth.GuardedBackendMixin": "builtins.object",
    "auth.GuardedPasswordResetForm": "django.contrib.auth.forms.PasswordResetForm",
    "auth.TrustDeviceMixin": "builtins.object",
    "models.Counter": "django.db.models.Model",
    "models.AuditEntry": "django.db.models.Model",
    "admin.CounterAdmin": "django.contrib.admin.ModelAdmin",
    "admin.AuditEntryAdmin": "django.contrib.admin.ModelAdmin",
    "compat.Ratelimited": "django.core.exceptions.PermissionDenied",
}
SETTINGS = {
    "ENABLED": True,
    "RULES": {},
    "ALGORITHM": None,
    "HEADERS": True,
    "RESPONSE": None,
    "LOGIN_LIMITS": {"pair": "5/15m", "address": "50/15m", "account": "30/h", "lockout": None},
    "RESET_LIMITS": {"address": "10/h", "email": "3/h"},
    "PROXIES": 0,
    "PROXY_HEADER": "X-Forwarded-For",
    "IPV6_PREFIX": 64,
    "ALLOW": [],
    "LABELS": True,
    "STORE": "database",
    "DATABASE": None,
    "REDIS_CACHE": "default",
    "REDIS_URL": None,
    "LOCAL_PATH": None,
    "PREFIX": "rlg",
    "TIMEOUT": 0.25,
    "ON_ERROR": "fallback",
    "PRUNE_SAMPLE": 0,
    "AUDIT": "blocks",
    "AUDIT_DAYS": 30,
}
# Each command's options when none is given, a line with all of them, and what that comes to.
COMMANDS = {
    "ratelimit_status": (
        {"value": None, "blocked": False, "json": False},
        "alice --blocked --json",
        {"value": "alice", "blocked": True, "json": True},
    ),
    "ratelimit_unlock": (
        {"value": None, "name": None, "all": False},
        "alice --name search --all",
        {"value": "alice", "name": "search", "all": True},
    ),
    "ratelimit_prune": (
        {"dry_run": False, "batch_size": 1000},
        "--dry-run --batch-size 5",
        {"dry_run": True, "batch_size": 5},
    ),
    "ratelimit_routes": ({"json": False}, "--json", {"json": True}),
}
URLS = {
    "login": "/accounts/login/",
    "logout": "/accounts/logout/",
    "password_change": "/accounts/password_change/",
    "password_change_done": "/accounts/password_change/done/",
    "password_reset": "/accounts/password_reset/",
    "password_reset_done": "/accounts/password_reset/done/",
    "password_reset_complete": "/accounts/reset/done/",
    f"admin:{PACKAGE}_counter_changelist": f"/admin/{PACKAGE}/counter/",
    f"admin:{PACKAGE}_counter_overview": f"/admin/{PACKAGE}/counter/overview/",
    f"admin:{PACKAGE}_counter_unlock": f"/admin/{PACKAGE}/counter/unlock/",
    f"admin:{PACKAGE}_auditentry_changelist": f"/admin/{PACKAGE}/auditentry/",
}
BLOCKED = "limit_name client limit window retry_after route shadow degraded"
# The level and the attributes of each event that the test below brings about.
EVENTS = {
    "blocked": ("WARNING", BLOCKED),
    "unlocked": ("INFO", "limit_name client count actor"),
    "receiver_failed": ("ERROR", ""),
    "store_failed": ("WARNING", "store"),
    "breaker_opened": ("ERROR", "store"),
    "store_recovered": ("WARNING", "store"),
}


def public(name):
    return resolve_name(f"{PACKAGE}.{name}")


def parameters(function):
    found = signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in found if each.name[0] != "_"]


def test_parameters_keep_their_place_and_default_and_added_ones_are_optional_keywords():
    for name, stub in SIGNATURES.items():
        released = parameters(stub)
        kept = [
            (parameter, kind, default)
            for parameter, kind, default in parameters(public(name))
            if parameter in signature(stub).parameters
            or kind is not Parameter.KEYWORD_ONLY
            or default is Parameter.empty
        ]
        assert (name, kept) == (name, released)


def test_the_async_methods_are_coroutine_functions():
    assert all(map(iscoroutinefunction, [Limit.ahit, Limit.apeek, Limit.areset, Decision.arefund]))


def test_classes_and_constants():
    assert all(issubclass(public(name), resolve_name(base)) for name, base in BASES.items())
    top = {name for name in SIGNATURES if "." not in name}
    assert top <= set(django_ratelimit_guard.__all__)
    for owner in (compat, compat.ratelimit, compat.is_ratelimited, compat.get_usage):
        assert (owner.ALL, owner.UNSAFE) == (ALL, ["DELETE", "PATCH", "POST", "PUT"])
    assert list(Decision(True).as_dict())[:8] == [name for name, *_ in parameters(Decision)][:8]


def test_the_pytest_fixture(ratelimit_guard):
    assert scenes.status() == []


def test_templates_and_permissions(django_user_model):
    for name in ("login", "page", "refused"):
        assert get_template(f"{PACKAGE}/{name}.html")
    permissions = django_user_model(is_superuser=True).get_all_permissions()
    names = ("view_counter", "unlock_counter", "view_auditentry")
    assert {f"{PACKAGE}.{name}" for name in names} <= permissions


def test_every_setting_is_accepted_with_its_default(settings):
    settings.RATELIMIT_GUARD = SETTINGS
    assert [message for message in run_checks() if message.is_serious()] == []


def test_the_defaults_of_limits_and_clients(clock, configure, rf):
    Limit("1/m", name="search").hit("2001:db8::1")
    [counter] = scenes.status()
    assert (counter["algorithm"], counter["label"]) == ("fixed", "2001:db8::/64")
    assert Counter.objects.get().key.startswith("rlg:")
    forwarded = {"headers": {"X-Forwarded-For": ADDRESS}}
    assert client_ip(rf.get("/", **forwarded)) == "127.0.0.1"
    configure(PROXIES=1, STORE="local")
    assert client_ip(rf.get("/", **forwarded)) == ADDRESS
    Limit("1/m", name="search").hit(ADDRESS)
    assert scenes.status()[0]["algorithm"] == "sliding"


def test_the_defaults_of_logins_and_resets(serve, clock):
    scenes.create_alice()
    scenes.fail_logins_and_ask_for_resets(serve, scenes.recorded("logins")["cookie"])
    assert {each["name"]: (each["limit"], each["window"]) for each in scenes.status()} == {
        "login-pair": (5, 900),
        "login-address": (50, 900),
        "login-account": (30, 3600),
        "login-device": (5, 900),
        "login-devices": (30, 3600),
        "reset-address": (10, 3600),
        "reset-email": (3, 3600),
        "reset-mail": (3, 3600),
    }


def test_the_defaults_of_the_audit_log(clock):
    for _ in range(2):
        Limit("1/m", name="search").hit(ADDRESS)
    for days, left in [(29, ["blocked"]), (2, [])]:
        clock.tick(days * 86_400)
        call_command("ratelimit_prune", verbosity=0)
        assert [entry.action for entry in AuditEntry.objects.all()] == left


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_keep_their_flags(name):
    defaults, line, given = COMMANDS[name]
    parser = load_command_class(PACKAGE, name).create_parser("manage.py", name)
    assert defaults.items() <= vars(parser.parse_args([])).items()
    assert given.items() <= vars(parser.parse_args(line.split())).items()


def test_urls_keep_their_names():
    assert {name: reverse(name) for name in URLS} == URLS
    assert reverse("password_reset_confirm", args=["a", "b"]) == "/accounts/reset/a/b/"


def test_log_events_and_signals(start, configure, settings, clock, caplog, request):
    server, limit, sent = start(Redis()), Limit("1/m", name="search"), {}
    settings.CACHES = {"default": server.cache}
    configure(STORE="redis")
    caplog.set_level(logging.INFO, PACKAGE)

    def note(name, signal, sender, **arguments):
        sent[name] = set(arguments)
        if name == "unlocked":
            raise ValueError("This receiver fails, and has no name.")

    for name in ("limit_exceeded", "unlocked", "store_failed", "store_recovered"):
        signal, receiver = getattr(signals, name), partial(note, name)
        signal.connect(receiver)
        request.addfinalizer(partial(signal.disconnect, receiver))

    assert limit.hit(ADDRESS) and not limit.hit(ADDRESS)
    unlock(ADDRESS)
    server.kill()
    decisions = [limit.hit(f"198.51.100.{index}") for index in range(10)]
    assert all(decision.allowed and decision.degraded for decision in decisions)
    server.start()
    clock.tick(60)
    assert not limit.hit(ADDRESS).degraded

    records = {record.event: record for record in caplog.records if record.name == PACKAGE}
    for event, (level, attributes) in EVENTS.items():
        assert records[event].levelname == level
        assert set(attributes.split()) <= set(vars(records[event]))
    assert sent["limit_exceeded"] >= {"request", "decision"}
    assert sent["unlocked"] >= {"value", "count"}
    assert sent["store_failed"] >= {"error"}
    assert "store_recovered" in sent


def test_the_rarer_log_events_and_the_check_ids_are_still_there():
    """The tests of each part bring them about. This keeps them from being renamed with those."""
    files = Path(django_ratelimit_guard.__file__).parent.rglob("*.py")
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    events = ["fallback_failed", "count_lost", "audit_failed", "prune_failed", "misconfigured"]
    ids = [*(f"E{n:03}" for n in range(1, 15)), *(f"W{n:03}" for n in range(1, 10))]
    assert [name for name in [*events, *ids] if f'{name}"' not in source] == []
