"""Putting a rule around a view of any kind."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from inspect import signature
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from ..core.bridge import run
from ..transactions import OpenedLater, counter_alias, within_request_transaction
from .places import Guard
from .rules import Rule
from .serving import Passage

View = TypeVar("View", bound=Callable[..., Any])


class Decorator:
    """What ratelimit() and the guards return: a decorator, and an entry for RULES."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def __call__(self, view: View) -> View:
        if not callable(view):
            raise ImproperlyConfigured(
                f"{view!r} is not a view. Give the decorator its rate: @ratelimit('10/m')."
            )
        if isinstance(view, type) and hasattr(view, "as_view"):
            _wrap_class(self.rule, view)
            return view
        return cast(View, _wrap(self.rule, view))


def _wrap_class(rule: Rule, cls: Any) -> None:
    """Wrap what as_view() returns, to be outside the request's transaction and DRF's handling."""
    own = vars(cls).get("as_view")

    def as_view(subclass: Any, /, *args: Any, **kwargs: Any) -> Any:
        make = own.__get__(None, subclass) if own else super(cls, subclass).as_view
        return _wrap(rule, make(*args, **kwargs))

    cls.as_view = classmethod(as_view)


def _wrap(rule: Rule, view: Any) -> Any:
    guard = Guard(rule, view)
    marker = getattr(view, "_non_atomic_requests", ())
    # Of several rules on a view the innermost opens the transaction, once all have counted.
    opens_transaction = not isinstance(marker, OpenedLater)
    is_dispatch = getattr(view, "__name__", "") == "dispatch"
    is_coroutine = iscoroutinefunction(view)

    def limited(*args: Any, **kwargs: Any) -> Any:
        request, instance = args[0] if args else kwargs["request"], guard.instance
        if not isinstance(request, HttpRequest) and not hasattr(request, "META"):
            instance, request = args[:2]  # On a method, with no method_decorator.
        # An async view class has a dispatch() that looks sync and returns a coroutine.
        is_async = is_coroutine or (is_dispatch and getattr(instance, "view_is_async", False))
        call = partial(view, *args, **kwargs)
        alias = counter_alias()
        if alias and opens_transaction and not is_async and alias not in marker:
            call = within_request_transaction(request, alias, call)
        serving = Passage(request).serve(call, is_async, rule, guard.place(request, instance))
        return serving if is_async else run(serving)

    async def limited_coroutine(*args: Any, **kwargs: Any) -> Any:
        return await limited(*args, **kwargs)

    wrapper: Any = wraps(view)(limited_coroutine if is_coroutine else limited)
    if opens_transaction and not is_coroutine:
        wrapper._non_atomic_requests = OpenedLater(marker)
    # Ninja would look up a postponed annotation in this module, not in the view's.
    with suppress(NameError, AttributeError, TypeError, ValueError, SyntaxError):
        if guard.instance is None and str in map(type, wrapper.__annotations__.values()):
            wrapper.__signature__ = signature(view, eval_str=True)
    guard.mark(wrapper)
    return wrapper
