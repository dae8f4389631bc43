"""A site with apps that the other tests do without."""

from django_ratelimit_guard import guard_login
from tests import settings as base
from tests.settings import *  # noqa: F403

SECRET_KEY = "only-for-tests-" * 4  # PyJWT warns of a short one.
ROOT_URLCONF = "tests.contrib.api_urls"
INSTALLED_APPS = [*base.INSTALLED_APPS, "rest_framework.authtoken", "allauth", "allauth.account"]
MIDDLEWARE = [
    *base.MIDDLEWARE,
    "allauth.account.middleware.AccountMiddleware",
    f"{ROOT_URLCONF}.sync_middleware",
]
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
ACCOUNT_RATE_LIMITS = False  # So that a refusal can only be ours.
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "rest_framework.authentication.TokenAuthentication",
        "rest_framework_simplejwt.authentication.JWTAuthentication",
    ],
    "DEFAULT_THROTTLE_CLASSES": ["tests.contrib.api_throttles.PerView"],
}
RATELIMIT_GUARD = {
    "ALGORITHM": "sliding",  # The workers have real time, and a fixed window might end.
    "RULES": {"account_login": guard_login(field="login")},
}
