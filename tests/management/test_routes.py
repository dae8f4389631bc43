"""ratelimit_routes."""

import json

from django.contrib.auth.views import LoginView, PasswordResetView
from django.urls import path

from django_ratelimit_guard import Limit, guard_login, ratelimit
from tests.operations.helpers import run, view


def test_routes(configure, serve):
    configure(RULES={"/api/*": Limit("60/90s", key="user", shadow=True)})
    serve(
        path("api/a", ratelimit("5/15m", lambda request: None, name="a", methods="POST")(view)),
        path("open", view),
        path("login", LoginView.as_view(), name="login"),
        path("reset", PasswordResetView.as_view()),
        alone=True,
    )
    assert run("ratelimit_routes").splitlines() == [
        "URL     Limit       Rate    Key   Methods  Source",
        "------  ----------  ------  ----  -------  ---------",
        "/api/a  - (shadow)  60/90s  user  *        /api/*",
        "        a           5/15m   ip    POST     decorator",
        "        a           varies  ip    POST     decorator",
        "/open   -",
        "/login  UNGUARDED",
        "/reset  UNGUARDED",
    ]


def test_routes_as_json(configure):
    def admin_login():
        routes = json.loads(run("ratelimit_routes", "--json"))
        return next(route for route in routes if route["name"] == "admin:login")

    assert admin_login().items() >= {"purpose": "login", "unguarded": True, "limits": []}.items()
    configure(RULES={"admin:login": guard_login()})
    assert not admin_login()["unguarded"]
    rates = {limit["name"]: limit["rate"] for limit in admin_login()["limits"]}
    assert rates.items() >= {"login-pair": "5/15m", "login-account": "30/h"}.items()
