"""The reset mails that are really sent, counted per recipient."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.conf import settings
from django.http import HttpRequest

from ..clients.address import is_exempt
from ..clients.keys import EXACT, MAILBOX, USER, Reader, user_part
from ..conf import get_config, per_settings
from ..core.decisions import UNLIMITED, Decision
from ..core.rates import parse_rate
from ..engine.engine import get_engine
from ..serving.limits import Limit
from ..serving.policies import NO_SCOPE
from ..serving.state import last_state
from .limits import GuardLimit, Memo
from .names import is_anothers

# A recipient is not folded, or the holder of a look-alike address could use up their mails.
_RECIPIENT = Reader("recipient", MAILBOX, lambda request: None)
# These two read a user, where other keys read a request.
_ACCOUNT = Reader("user", USER, user_part)
# A new password or a login voids a user's links, and so this part of the key changes with them.
_LINK = Reader(
    "link",
    EXACT,
    lambda user: (EXACT, f"{user.password} {getattr(user, 'last_login', '')}", "live links"),
)

_SEND_MAIL_PARAMETERS = "subject", "body", "context", "from_email", "to_email"
_has_failed = ContextVar("mail_has_failed", default=False)


@per_settings
def mail_limits() -> dict[str, Limit]:
    if (rate := get_config().reset_limits["email"]) is None:
        return {}
    return {
        "mail": GuardLimit(rate, _RECIPIENT, name="reset-mail"),
        "spare": GuardLimit(rate, _ACCOUNT, name="reset-spare"),
    }


@contextmanager
def counted_mail(request: HttpRequest | None, recipient: str, user: Any) -> Iterator[bool]:
    """Charge one reset mail, and say whether to send it. It is refunded if the sending fails."""
    decisions = [UNLIMITED]
    if mail_limits() and not is_exempt(request):
        decisions = _charge_mail(request, recipient, user)
    _has_failed.set(False)
    try:
        yield decisions[0].allowed
    except Exception:
        _has_failed.set(True)
        raise
    finally:
        for decision in decisions if _has_failed.get() else ():
            decision.refund()


def _charge_mail(request: HttpRequest | None, recipient: str, user: Any) -> list[Decision]:
    """The first decision says whether to send the mail, and all are refunded if that fails.

    The request's state doesn't record them, because the response must not show them.
    """
    engine, state, limits = get_engine(), last_state(request), mail_limits()
    if not (check := limits["mail"].check_values([recipient], None)):
        return [UNLIMITED]  # An override exempts this recipient.
    mail = engine.hit([check], request, state, None)
    if not (link := user and _links_sent().check(user, NO_SCOPE, 0)):
        return [mail]
    if not mail.allowed:
        # A login voids the links that were sent, and its owner must be able to get a live one.
        sent = engine.peek([link], state)
        if sent.remaining == sent.limit and (spare := limits["spare"].check(user, NO_SCOPE, 0)):
            mail = engine.hit([spare], request, state, None)
    elif mail.remaining and not is_anothers(user, user.get_email_field_name(), recipient):
        return [mail]  # The next mail is sure to be sent, so this link needn't be remembered.
    return [mail, engine.hit([link], request, state, None)] if mail.allowed else [mail]


@per_settings
def _links_sent() -> Limit:
    """This limit refuses nothing. It remembers that a user was sent a link that still works."""
    period = parse_rate(get_config().reset_limits["email"]).seconds
    seconds = max(1, min(period, int(settings.PASSWORD_RESET_TIMEOUT)))
    return Memo((1000, seconds), (_ACCOUNT, _LINK), name="reset-link", algorithm="sliding")


def count_mails(form: Any, request: HttpRequest | None) -> None:
    """Have this one PasswordResetForm count its mails, and hold back those past the limit."""
    if hasattr(form, "send_mail"):
        send_mail = vars(form).setdefault("_uncounted_send_mail", form.send_mail)
        form.send_mail = partial(_send_counted, request, send_mail)
        logging.getLogger("django.contrib.auth").addFilter(_notice_failure)


def _send_counted(request: Any, send_mail: Any, /, *args: Any, **kwargs: Any) -> None:
    given = dict(zip(_SEND_MAIL_PARAMETERS, args, strict=False)) | kwargs
    context = given.get("context")
    user = context.get("user") if isinstance(context, dict) else None
    if not hasattr(user, "get_email_field_name"):  # The site has put something else there.
        user = None
    if "to_email" not in given:  # The site's form has a send_mail() of its own design.
        send_mail(*args, **kwargs)
        return
    with counted_mail(request, given["to_email"], user) as may_send:
        if may_send:
            send_mail(*args, **kwargs)


def _notice_failure(record: logging.LogRecord) -> bool:
    """Django's form catches the error of a mail that fails, so its log is the only sign of one."""
    if record.exc_info:
        _has_failed.set(True)
    return True
