"""Wagtail. Its login and its reset are subclasses of Django's, and need no rows of their own."""

from typing import Any

from django.http import HttpRequest
from django.utils.module_loading import import_string

from ..table import Row
from ..verification import Verification, password_changed

_VIEWS = "wagtail.admin.views.account"


def _changes_password(request: HttpRequest) -> bool:
    """The page has many forms, and checks the old password only if a new one is posted."""
    posted = (request.POST.get(f"password-new_password{number}") for number in (1, 2))
    return request.user.is_authenticated and any(posted)


def _old_password_was_right(request: Any, response: Any) -> bool:
    # The page makes its forms anew each time that they are asked for, so it keeps no errors.
    old = request.POST.get("password-old_password", "")
    return password_changed(request) or not old or bool(request.user.check_password(old))


def rows() -> list[Row]:
    change = Verification(when=_changes_password, succeeded=_old_password_was_right)
    found = [Row(f"{_VIEWS}.AccountView", change, needs=[f"{_VIEWS}.ChangePasswordPanel"])]
    if not import_string(f"{_VIEWS}.password_reset_enabled")():  # Then these answer 404.
        found += [Row(f"{_VIEWS}.PasswordResetView"), Row(f"{_VIEWS}.PasswordResetConfirmView")]
    return found


PACKAGES = {"wagtail.admin": rows}
