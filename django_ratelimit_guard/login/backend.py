"""The login limits inside an authentication backend's authenticate()."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from typing import Any

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.views.decorators.debug import sensitive_variables

from ..conf import get_config
from ..urlconf.routes import position_of
from .attempts import accept, charge_call
from .names import usual_fields
from .recovery import way_back
from .signin import LoginAttempt, SignIn, request_behind, signin_of


@dataclass
class _Call:
    """One call of django.contrib.auth.authenticate(), on its way through the backends."""

    identity: int  # A hash of the request and the credentials.
    signin: SignIn
    attempt: LoginAttempt
    seen_by: set[type] = field(default_factory=set)


# The call that the last backend turned down, and that the next may be given.
_open_call: ContextVar[_Call | None] = ContextVar("open_call", default=None)
# A backend reaches itself again through super(), and from aauthenticate() to authenticate().
_inside = ContextVar("inside", default=False)


def has_guarded_backend() -> bool:
    return position_of_guarded_backend() is not None


def position_of_guarded_backend() -> int | None:
    # The default backend can't even be imported on a site without the auth app.
    backends = settings.AUTHENTICATION_BACKENDS if apps.is_installed("django.contrib.auth") else ()
    return position_of("django_ratelimit_guard.auth.GuardedBackendMixin", backends)


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @sensitive_variables()
    def authenticate(backend: Any, *args: Any, **kwargs: Any) -> Any:
        call = _before(method, backend, args, kwargs)
        with _within(call):
            user = method(backend, *args, **kwargs)
        _after(call, user)
        return user

    return wraps(method)(authenticate)


def aguarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @sensitive_variables()
    async def aauthenticate(backend: Any, *args: Any, **kwargs: Any) -> Any:
        call = await sync_to_async(_before)(method, backend, args, kwargs)
        with _within(call):
            user = await method(backend, *args, **kwargs)
        await sync_to_async(_after)(call, user)
        return user

    return wraps(method)(aauthenticate)


@sensitive_variables()
def _before(method: Any, backend: Any, args: Any, kwargs: dict[str, Any]) -> _Call | None:
    credentials = {**signature(method).bind(backend, *args, **kwargs).arguments, **kwargs}
    if not get_config().enabled or credentials.get("password") is None or _inside.get():
        return None
    return _admit(type(backend), args[0] if args else kwargs.get("request"), credentials)


@contextmanager
def _within(call: _Call | None) -> Iterator[None]:
    outside = _inside.set(call is not None or _inside.get())
    try:
        yield
    finally:
        _inside.reset(outside)


def _after(call: _Call | None, user: object) -> None:
    if call and user is None:
        _open_call.set(call)
    elif call:
        accept(call.signin, call.attempt, user)


@sensitive_variables()
def _admit(backend: type, request: Any, credentials: dict[str, Any]) -> _Call:
    """Charge the call, unless an earlier backend has. Raises PermissionDenied to refuse it."""
    request = request_behind(request)
    names = (str(credentials[each]) for each in usual_fields() if credentials.get(each) is not None)
    name = next(filter(None, names), "")
    identity = hash((id(request), name, str(credentials["password"])))
    call = _open_call.get()
    _open_call.set(None)
    if call is None or call.identity != identity or backend in call.seen_by:
        signin = signin_of(request)
        call = _Call(identity, signin, charge_call(signin, name))
    if not call.attempt.decision.allowed:
        call.signin.state.refusal = call.attempt.decision
        call.signin.way_back = way_back(request) if request else {}
        raise PermissionDenied
    call.seen_by.add(backend)
    return call
