"""The checks of the challenge."""

import pytest
from django.contrib.auth.views import LoginView
from django.urls import path
from rest_framework.authtoken.views import ObtainAuthToken

from django_ratelimit_guard import ChallengeProvider, guard_login
from django_ratelimit_guard.login.challenge.proof_of_work import ProofOfWork
from tests.checks.helpers import assert_only, found
from tests.login.browsers import GUARDED_BACKEND
from tests.serving.helpers import ok
from tests.test_startup import python


class Unfinished(ChallengeProvider):
    def issue(self, request):
        return {}


class Useless(ProofOfWork):
    tries = 0


def unchallenged():
    return [each.split()[4] for each in found(deploy=True) if each.startswith("W021")]


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        ("no.such.Provider", "'no.such.Provider', which can't be loaded"),
        (f"{__name__}.Unfinished", "verify"),
        (f"{__name__}.Useless", "whose tries are 0"),
        ("collections.Counter", "which is not a ChallengeProvider"),
    ],
)
def test_a_provider_that_is_none(configure, provider, words):
    configure(CHALLENGE=provider)
    assert_only("E015", words)


def test_without_altcha_a_server_does_not_start(tmp_path):
    code = "from django.core.wsgi import get_wsgi_application as start; start()"
    lines = "import sys; sys.modules['altcha'] = None; RATELIMIT_GUARD = {'CHALLENGE': True}"
    error = python(tmp_path, lines, code).stderr.partition("ImproperlyConfigured: ")[2]
    assert "pip install 'altcha>=2.3,<3'" in error


def test_each_login_that_is_not_challenged_is_named_unless_it_says_so(configure, serve):
    serve(
        path("token/", ObtainAuthToken.as_view()),
        path("own/", guard_login(ok)),
        path("asked/", guard_login(challenge=True)(ok)),
        path("spared/", guard_login(challenge=False)(ObtainAuthToken.as_view())),
        path("prefix/page/", ok),
    )
    configure(AUTO_GUARD=True, RULES={"/prefix/*": guard_login()})
    assert unchallenged() == []
    configure(CHALLENGE=True)
    assert unchallenged() == ["/token/", "/own/"]
    assert found() == []


def test_a_login_that_only_the_backend_guards_is_named(configure, serve, settings):
    serve(path("form/", LoginView.as_view()), alone=True)
    configure(CHALLENGE=True)
    assert unchallenged() == []
    settings.AUTHENTICATION_BACKENDS = [GUARDED_BACKEND]
    assert unchallenged() == ["/form/"]
