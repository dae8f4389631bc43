"""djoser. Its JWT views are simplejwt's."""

from contextlib import ExitStack
from typing import Any

from django.http import HttpRequest
from django.utils.module_loading import import_string

from ..guards import Login
from ..mails import counted_mail
from ..resets import Reset
from ..table import Row
from ..verification import Verification
from .drf import gave_token, ignoring_errors_in


class _CountMails:
    """The view mails the user that its serializer finds, so past the limit we have it find none."""

    request: HttpRequest

    def dispatch(self, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as self._mails:
            return super().dispatch(*args, **kwargs)  # type: ignore[misc]

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        serializer = super().get_serializer(*args, **kwargs)  # type: ignore[misc]

        def get_user(*args: Any, **kwargs: Any) -> Any:
            if (user := type(serializer).get_user(serializer, *args, **kwargs)) is None:
                return None
            mail = counted_mail(self.request, getattr(user, user.get_email_field_name()), user)
            return user if self._mails.enter_context(mail) else None

        serializer.get_user = get_user
        return serializer


def rows() -> list[Row]:
    users, field = "djoser.views.UserViewSet", import_string("djoser.conf.settings").LOGIN_FIELD
    new = [f"{again}new_{name}" for again in ("", "re_") for name in ("password", field)]
    succeeded = ignoring_errors_in(*new)
    change, deletion = (
        Verification(succeeded=succeeded, methods=[method]) for method in ("POST", "DELETE")
    )
    return [
        Row("djoser.views.TokenCreateView", Login(fields=[field], succeeded=gave_token)),
        Row(users, change, action="set_password"),
        Row(users, change, action="set_username"),
        Row(users, deletion, action="me"),
        Row(users, deletion, action="destroy"),
        Row(users, Reset(mixin=_CountMails), action="reset_password"),
    ]


PACKAGES = {"djoser": rows}
