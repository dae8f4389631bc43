"""Which typed names are a user's own, and nobody else's."""

import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import FieldError
from django.db.models import Q

MAX_NAME = 320

# Whether a name is this user's alone in a package's own tables, as a phone number can be.
Owns = Callable[[Any, str], object]

# A query raises these if the database refuses the name, or if the model has no such field.
_UNANSWERABLE = ValueError, FieldError


def usual_fields() -> tuple[str, ...]:
    """What the input or the credential that holds a login's name is usually called."""
    return "username", str(get_user_model().USERNAME_FIELD), "email", "login", "phone"


def clean(name: str) -> str:
    """Clean a name as the login form does. We don't fold it, as a look-alike is another account."""
    name = name.strip()
    # No account has such a name, and PostgreSQL's driver would raise at the NUL.
    is_impossible = len(name) > MAX_NAME or "\0" in name
    return "" if is_impossible else unicodedata.normalize("NFKC", name)


def as_looked_up(name: str) -> str:
    """The name as the user model's field spells it, as when 0042 is the customer number 42."""
    with suppress(Exception):  # A site's field may raise anything at a name that it can't hold.
        model: Any = get_user_model()
        prepare = model._meta.get_field(model.USERNAME_FIELD).get_prep_value
        typed = clean(name) or name.strip()  # A number may have any length, with leading zeros.
        if typed and (stored := str(prepare(typed))) != typed:
            # A field that encrypts gives another text each time, and that is no spelling.
            return stored if str(prepare(stored)) == stored else name
    return name


def is_own(user: Any, name: str, owns: Owns | None = None, has_proved: bool = False) -> bool:
    """Whether the name is this user's alone. With `has_proved`, they have logged in under it."""
    name = clean(name)
    if not name or not hasattr(user, "get_email_field_name"):
        return False
    username, email_field = str(user.get_username()), user.get_email_field_name()
    if name == username:
        return True
    email = str(getattr(user, email_field, None) or "")
    with suppress(*_UNANSWERABLE):
        is_spelling = name.lower() in (username.lower(), email.lower())
        if has_proved or is_spelling or (owns and owns(user, name)):
            # Users choose their own email and can give up a name, so it may be somebody else's.
            if is_anothers(user, user.USERNAME_FIELD, name):
                return False
            return (has_proved and name == email) or not is_anothers(user, email_field, name)
    return False


def is_anothers(user: Any, field: str, name: str) -> bool:
    """Whether another user has this name in that field. If the query fails, we assume so."""
    others = user._meta.default_manager.exclude(pk=user.pk)
    with suppress(*_UNANSWERABLE):
        return hasattr(user, field) and bool(others.filter(_in_any_case(field, name)).exists())
    return True


def owner_of_all(names: Collection[str], owns: Owns | None) -> Any:
    """The user whose own names these all are, or None."""
    model: Any = get_user_model()
    for field in model.USERNAME_FIELD, model.get_email_field_name():
        for name in names:
            with suppress(*_UNANSWERABLE):
                user = model._default_manager.filter(_in_any_case(field, clean(name))).first()
                if user and all(is_own(user, each, owns) for each in names):
                    return user
    return None


def _in_any_case(field: str, name: str) -> Q:
    # SQLite's iexact knows only ASCII, and a backend may lower the name's case in Python.
    return Q(**{f"{field}__iexact": name}) | Q(**{f"{field}__iexact": name.lower()})
