"""Known devices: a signed cookie that says which accounts this browser has logged in to."""

import hashlib
import time
import unicodedata
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core import signing
from django.core.exceptions import FieldError, ValidationError
from django.http import HttpRequest, HttpResponseBase
from django.utils.crypto import constant_time_compare, get_random_string

COOKIE = "ratelimit_device"
MAX_AGE = 180 * 86_400
MAX_ACCOUNTS = 8
MAX_NAME = 320

_SALT = "django_ratelimit_guard.device"


class _Entry(NamedTuple):
    """One account in the cookie. The last two are hashes, so it shows no name or password."""

    user: str
    device: str
    issued: int
    name: str
    password: str


class KnownDevice(NamedTuple):
    user: Any
    device: str
    generation: str  # Devices of one generation share a budget.


def clean_name(name: str) -> str:
    """As the login form cleans it. Not folded: a look-alike is another account."""
    name = name.strip()
    return unicodedata.normalize("NFKC", name) if len(name) <= MAX_NAME else ""


def recognise(request: HttpRequest, name: str) -> KnownDevice | None:
    """The account that this browser is known for under this name, if there is one."""
    name, entries = clean_name(name), {entry.user: entry for entry in _read(request)}
    if not name or not entries:
        return None
    try:
        for user in get_user_model()._default_manager.filter(pk__in=entries):
            entry = entries.get(str(user.pk))
            if entry and _has_same_password(entry, user) and _goes_by(entry, user, name):
                return KnownDevice(user, entry.device, _generation(user, name))
    except (ValueError, FieldError):  # A name that the database refuses, or an email in no column.
        pass
    return None


def trust(request: HttpRequest, response: HttpResponseBase, user: Any, name: str = "") -> None:
    """Make this browser known for a user, who has just proved to be that user."""
    device = get_random_string(12)
    tags = _tag(device, clean_name(name)), _tag(device, user.get_session_auth_hash())
    new = _Entry(str(user.pk), device, int(time.time()), *tags)
    entries = [new, *(entry for entry in _read(request) if entry.user != new.user)]
    response.set_cookie(
        COOKIE,
        signing.dumps(entries[:MAX_ACCOUNTS], salt=_SALT),
        max_age=MAX_AGE,
        domain=settings.SESSION_COOKIE_DOMAIN,
        secure=request.is_secure() or settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )


def _read(request: HttpRequest) -> list[_Entry]:
    try:
        entries = [_Entry(*each) for each in signing.loads(request.COOKIES[COOKIE], salt=_SALT)]
        for entry in entries:  # The cookie may be older than the user model.
            get_user_model()._meta.pk.to_python(entry.user)
    except (KeyError, signing.BadSignature, ValidationError, ValueError, TypeError):
        return []
    return [entry for entry in entries if time.time() < entry.issued + MAX_AGE]


def _tag(device: str, text: str) -> str:
    return hashlib.sha256(f"{device}:{text}".encode(errors="surrogatepass")).hexdigest()[:24]


def _has_same_password(entry: _Entry, user: Any) -> bool:
    hashes = [user.get_session_auth_hash(), *user.get_session_auth_fallback_hash()]
    return any(constant_time_compare(entry.password, _tag(entry.device, each)) for each in hashes)


def _goes_by(entry: _Entry, user: Any, name: str) -> bool:
    if name == str(user.get_username()):
        return True
    email_field = user.get_email_field_name()
    is_earned = entry.name == _tag(entry.device, name)
    is_own_email = name == getattr(user, email_field, None)
    if not (is_earned or is_own_email):
        return False
    # Users choose their own email and can give up a name, so it may be somebody else's.
    if _is_anothers(user, user.USERNAME_FIELD, name):
        return False
    return (is_earned and is_own_email) or not _is_anothers(user, email_field, name)


def _generation(user: Any, name: str) -> str:
    """A new password starts one, so that old cookies can't have spent the owner's new budget.

    Not under another user's email, or changing one's password would buy guesses at theirs.
    """
    is_contested = "@" in name and _is_anothers(user, user.get_email_field_name(), name)
    return "contested" if is_contested else str(user.get_session_auth_hash())


def _is_anothers(user: Any, field: str, name: str) -> bool:
    others = type(user)._default_manager.exclude(pk=user.pk)
    return hasattr(user, field) and bool(others.filter(**{f"{field}__iexact": name}).exists())
