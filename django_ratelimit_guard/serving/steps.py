"""The steps before, around and after a view, which the decorators and the middleware share.

Each has an async twin, which leaves the event loop only for work that may block.
"""

from asyncio import CancelledError
from collections.abc import Callable
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.http import HttpRequest, HttpResponseBadRequest, HttpResponseBase

from ..clients.bodies import ignoring_body
from ..conf import get_config
from ..core.decisions import Decision
from ..core.exceptions import RateLimitExceeded, UncountableBody
from ..stores.connections import borrowed
from ..transactions import roll_back_request
from .bans import arefuse_if_banned, refuse_if_banned
from .policies import Scope
from .responses import add_headers, refusal_may_block, refusal_response
from .rules import Rule
from .slots import free_slots
from .state import RequestState

T = TypeVar("T")


def before_view(
    request: HttpRequest, state: RequestState, rule: Rule, scope: Scope
) -> HttpResponseBase | None:
    """Apply a rule. If the view must not run, return the response that replaces it.

    A client in ALLOW passes. Otherwise a ban refuses first, and then the rule's limits may.
    """
    if get_config().overrides and (forbidden := refuse_if_banned(request, state)):
        return forbidden
    try:
        # Each limit takes the client's override if it has one, and else its own rate.
        decision = rule.decide(request, state, scope)
    except UncountableBody as error:
        return _reject_body(request, state, rule, scope, error)
    if state.reply is not None:
        state.answered = True
        return state.reply
    if decision is not None and not decision.allowed and rule.block:
        if state.logins:
            state.logins.refused_by(rule)  # A guard may have charged a try that is now never made.
        return refuse(request, state, decision)
    return None


async def abefore_view(
    request: HttpRequest, state: RequestState, rule: Rule, scope: Scope
) -> HttpResponseBase | None:
    if get_config().overrides and (forbidden := await arefuse_if_banned(request, state)):
        return forbidden
    if rule.may_block or state.logins:
        return await in_thread(before_view, request, state, rule, scope)
    decision = await rule.adecide(request, state, scope)
    if decision is not None and not decision.allowed and rule.block:
        return await arefuse(request, state, decision)
    return None


def run_view(request: HttpRequest, state: RequestState, view: Callable[[], Any]) -> Any:
    try:
        return view()
    except RateLimitExceeded as exceeded:
        response = refuse(request, state, exceeded.decision)
        roll_back_request()
        return response
    except BaseException:
        if state.depth == 1:  # Otherwise an outer layer may catch this, and go on working.
            free_slots(state.charges)
        raise


async def arun_view(request: HttpRequest, state: RequestState, view: Callable[[], Any]) -> Any:
    try:
        return await view()
    except RateLimitExceeded as exceeded:
        return await arefuse(request, state, exceeded.decision)
    except (Exception, CancelledError):
        if state.holds_slots and state.depth == 1:
            await sync_to_async(free_slots)(state.charges)
        raise


def after_view(request: HttpRequest, state: RequestState, response: Any) -> Any:
    """Refund a success, and add the headers. Returns the response to send."""
    if state.refusal is not None and not state.answered:
        # Something inside the view, such as a guarded backend, refused but couldn't respond.
        response = refuse(request, state, state.refusal)
    elif state.response_readers and not (state.answered or state.raised):
        _show_response(state, response)
    # Only the outermost layer adds headers. Under Ninja, a view returns data, not a response.
    if state.depth == 1 and isinstance(response, HttpResponseBase):
        if not state.answered:
            add_headers(response, state.decision, state.policies)
        for finish in state.finishers:
            finish(response)
    return response


async def aafter_view(request: HttpRequest, state: RequestState, response: Any) -> Any:
    if not state.answered and (state.refusal is not None or state.response_readers):
        return await in_thread(after_view, request, state, response)
    return after_view(request, state, response)


def refuse(request: HttpRequest, state: RequestState, decision: Decision) -> HttpResponseBase:
    state.record(decision)
    state.refusal, state.answered = decision, True
    return refusal_response(request, decision, state.policies)


async def arefuse(
    request: HttpRequest, state: RequestState, decision: Decision
) -> HttpResponseBase:
    if refusal_may_block(request):
        return await sync_to_async(refuse)(request, state, decision)
    return refuse(request, state, decision)


async def in_thread(step: Callable[..., T], *arguments: Any) -> T:
    """Run a step in the request's thread. The async view must not sleep on a pooled connection."""
    return await sync_to_async(borrowed()(step))(*arguments)


def _show_response(state: RequestState, response: Any) -> None:
    readers = state.response_readers
    state.response_readers = tuple(each for each in readers if each[0] < state.depth)
    for depth, read in readers:
        if depth == state.depth:
            read(response)


def _reject_body(
    request: HttpRequest, state: RequestState, rule: Rule, scope: Scope, error: UncountableBody
) -> HttpResponseBase | None:
    """Count the request per address, and keep the view from acting on an uncounted value."""
    readers = state.response_readers
    with ignoring_body(request):
        refusal = before_view(request, state, rule, scope)
    state.response_readers = readers  # Such a request never counts as a success.
    if not rule.block:
        state.record(Decision(False, retry_after=1, reset_after=1))
        return None
    return refusal or HttpResponseBadRequest(str(error), content_type="text/plain; charset=utf-8")
