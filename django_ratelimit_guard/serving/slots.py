"""Freeing a request's concurrency slots, in whichever way the request ends."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import SyncToAsync
from django.http import HttpRequest

from ..clients.bodies import django_request
from .state import RequestState

# For each request that Django's ASGI handler is serving, the functions that free its slots.
_by_asgi_request: WeakKeyDictionary[object, list[Callable[[], None]]] = WeakKeyDictionary()


def free_slots(charges: Iterable[Any]) -> None:
    """A request may end in several ways at once, so it is safe to call this again."""
    for charge in charges:
        charge.free_slots()


class _Closer(partial[None]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A cache pickles a response with its closers. The copy holds no slot, so does nothing."""
        return partial, (bool,)


def free_when_closed(request: HttpRequest, state: RequestState) -> None:
    free = _Closer(free_slots, state.charges)
    state.holds_slots = True
    # A view that is called directly, as in a test, has only its response to close.
    state.finishers += (lambda response: response._resource_closers.append(free),)
    # A middleware may replace that response, but Django closes the request whichever it sends.
    inner: Any = django_request(request)
    inner.close = partial(_in_turn, free, inner.close)
    if context := _asgi_request():
        _by_asgi_request.setdefault(context, []).append(free)


def on_request_finished(**kwargs: Any) -> None:
    """When an ASGI client leaves before there is a response, Django sends only this signal."""
    if _by_asgi_request and (context := _asgi_request()):
        _in_turn(*_by_asgi_request.pop(context, ()))


def _asgi_request() -> object:
    """The one object that all the tasks and threads of an ASGI request have in common."""
    return SyncToAsync.thread_sensitive_context.get(None)


def _in_turn(*functions: Callable[[], None]) -> None:
    for function in functions:
        function()
