"""VERIFY_LIMITS: a further secret of an account that is already known, such as a code."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from ..clients.address import client_ip
from ..clients.keys import ADDRESS, FOLDED, USER, Part, Reader, make_part, user_part
from ..conf import get_config, per_settings
from ..core.counters import Check
from ..core.decisions import UNLIMITED, Decision
from ..serving.limits import Limit
from ..serving.policies import NO_SCOPE
from . import devices, table
from .limits import GuardLimit
from .signin import Guard, SignIn, signin_of, trust_after
from .users import current_user

# The kind of a key's part that is our own word, such as "code". The operators' search skips this
# kind, or unlocking a user named "code" would unlock everybody.
_WORD = "verify"


class _Subject(NamedTuple):
    """The three parts of a counter's key."""

    user: Part
    secret: Part
    source: Part


_KEY = (
    Reader("user", USER, lambda subject: subject.user),
    Reader("secret", _WORD, lambda subject: subject.secret),
    Reader("source", _WORD, lambda subject: subject.source),
)


@per_settings
def verify_limits(quiet: bool = False) -> dict[str, Limit]:
    return {
        role: GuardLimit(rate, _KEY, name=f"verify-{role}", traits={"quiet": quiet})
        for role, rate in get_config().verify_limits.items()
        if rate is not None
    }


class _Note(NamedTuple):
    """How the user and this browser stood before the view ran, and what was charged."""

    user: Any
    password: str | None
    entry: devices.Entry | None
    checks: list[Check]


@dataclass(frozen=True, kw_only=True, eq=False)
class Verification(Guard):
    """Charges a try at one secret of one user before the view runs, and refunds a right answer."""

    purpose = "verification"

    secret: str = "password"
    user: Callable[[Any], Any] | None = None  # It gives the user, or the primary key.

    @property
    def limits(self) -> Sequence[Limit]:
        return list(verify_limits().values())

    def describe_key(self, limit: Limit) -> str:
        return f"user,secret:{self.secret}"

    def user_of(self, request: HttpRequest) -> Any:
        """The user, or None. A primary key that no user has is given back as it is."""
        user = (self.user or current_user)(request)
        if hasattr(user, "pk") or hasattr(user, "is_authenticated"):
            return user if getattr(user, "is_authenticated", True) else None
        if user is None or user is False or user == "":
            return None
        with suppress(ValueError, TypeError, ValidationError):
            return get_user_model()._default_manager.filter(pk=user).first() or user
        return user

    def checks(self, request: HttpRequest) -> list[Check]:
        user, _, entry, _ = signin_of(request).notes[self]
        if user is None:
            who = _address(request)
        elif hasattr(user, "get_username") and hasattr(user, "is_authenticated"):
            who = user_part(user)
        else:
            pk = str(getattr(user, "pk", user))
            who = USER, pk, pk
        source = "known devices" if entry and not entry.owes_a_code else "other devices"
        # Beside a login, these limits' headers would tell a stranger that the account exists.
        quiet = bool(signin_of(request).attempts)
        return _checks(_Subject(who, _word(self.secret), _word(source)), quiet)

    def before(self, request: HttpRequest, signin: SignIn) -> Decision:
        note = self._take_note(request, signin)
        note.checks.extend(self.checks(request))
        if self.secret == "password":
            signin.verifying = note.user
        return signin.charge(note.checks)

    def after(self, request: HttpRequest, response: Any, signin: SignIn) -> None:
        if self.succeeded is not None and self.succeeded(request, response):
            signin.refund(signin.notes[self].checks)
        self._update_device(request, signin.notes[self])

    def logged_in(self, user: Any, signin: SignIn) -> None:
        note = signin.notes.get(self)
        # Logging in to one's own account must not refund a guess at another's.
        if note and str(getattr(note.user, "pk", user.pk)) == str(user.pk):
            signin.refund(note.checks)

    def _take_note(self, request: HttpRequest, signin: SignIn) -> _Note:
        user = self.user_of(request)
        note = _Note(user, getattr(user, "password", None), devices.entry_of(request, user), [])
        signin.notes[self] = note
        return note

    def _update_device(self, request: HttpRequest, note: _Note) -> None:
        """A known browser stays known with a new password, and owes no code once it gave one."""
        if note.entry is None:
            return
        if user := _with_new_password(request, note):
            trust_after(request, user, devices.after_password_change(note.entry, user))
        elif note.entry.owes_a_code and _has_given_code(request, note.user):
            trust_after(request, request.user)


@dataclass(frozen=True, kw_only=True, eq=False)
class KeepKnown(Verification):
    """Keeps the browser known through a password change that has no guard. It counts nothing."""

    purpose = "device"

    @property
    def limits(self) -> Sequence[Limit]:
        return ()

    def before(self, request: HttpRequest, signin: SignIn) -> Decision:
        self._take_note(request, signin)
        return UNLIMITED


def password_changed(request: HttpRequest) -> bool:
    """Whether the view has given a new password to the user that a verification guard met."""
    notes = signin_of(request).notes.values()
    return any(_with_new_password(request, each) for each in notes if isinstance(each, _Note))


def checks_by_name(
    request: HttpRequest, secret: str, name: str, *, per_address: bool, quiet: bool = False
) -> list[Check]:
    """The counters for a secret of a typed name or a client's id, whether or not that exists."""
    who = make_part(FOLDED, name)
    source = _address(request) if per_address else _word("any address")
    return _checks(_Subject(who if who[1] else _address(request), _word(secret), source), quiet)


def _checks(subject: Any, quiet: bool) -> list[Check]:
    limits = verify_limits(quiet).values()
    return [check for limit in limits if (check := limit.check(subject, NO_SCOPE, 0))]


def _with_new_password(request: HttpRequest, note: _Note) -> Any:
    """The user, if this request has changed the password.

    We ask the request's copies of the user, since the database may show somebody else's change.
    """
    if note.password is None:
        return None
    copies = [note.user]
    if _is_signed_in(request, note.user):
        copies.append(request.user)
    return next((user for user in copies if user.password != note.password), None)


def _has_given_code(request: HttpRequest, user: Any) -> bool:
    return _is_signed_in(request, user) and not table.owes_a_code(request.user)


def _is_signed_in(request: HttpRequest, user: Any) -> bool:
    return hasattr(request, "user") and bool(request.user == user)


def _address(request: HttpRequest) -> Part:
    return make_part(ADDRESS, client_ip(request))


def _word(text: str) -> Part:
    return _WORD, text, text
