"""The live counters of the configured store, and unlocking them."""

import heapq
from collections.abc import Iterable
from math import inf
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from ..core.exceptions import StoreError
from ..core.waits import in_words
from ..operations.listing import BLOCKED, STATES, Listing, LiveCounter
from ..operations.unlocking import count_in_words, still_blocking, unlock_found, unlock_rows
from .base import SEARCH, ReadOnlyAdmin, seal, search_of, unseal
from .overview import overview

# Seconds that a page may spend on reading the store.
LIST_BUDGET, SEARCH_BUDGET, ADVICE_BUDGET = 0.5, 0.8, 3


class CounterAdmin(ReadOnlyAdmin):
    def has_unlock_permission(self, request: HttpRequest) -> bool:
        user: Any = request.user
        return bool(user.has_perm(f"{self.opts.app_label}.unlock_counter"))

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.route("overview/", self.overview_view, "overview"),
            self.route("unlock/", require_POST(self.unlock_view), "unlock"),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        search, title = search_of(request), request.GET.get("limit") or None
        state = next((each for each in STATES if each == request.GET.get("state")), None)
        budget = inf if "all" in request.GET else SEARCH_BUDGET if search else LIST_BUDGET
        listing = Listing(search, title=title, state=state, seconds=budget)
        size, wanted = self.list_per_page, request.GET.get("p", "")[:9]
        number = max(1, int(wanted)) if wanted.isdecimal() else 1
        counters = heapq.nsmallest(number * size, listing, key=LiveCounter.urgency)
        paginator = Paginator(range(listing.count), size)
        page = paginator.get_page(number)
        titles = sorted(listing.titles.union([title] if title else []))
        return self.render(
            request,
            "counters.html",
            title=gettext("Live counters"),
            cl={"opts": self.opts, "has_filters": True},  # All that Django's frame asks for.
            listing=listing,
            search=search and search.named_by(counters),
            rows=[_row(counter) for counter in counters[(page.number - 1) * size :]],
            pages=[
                (each, isinstance(each, int) and _link(request, p=each), each == page.number)
                for each in paginator.get_elided_page_range(page.number)
            ],
            filters=[
                (gettext("state"), _choices(request, "state", state, STATES.items())),
                (gettext("limit"), _choices(request, "limit", title, [(t, t) for t in titles])),
            ],
            here=_link(request, p=page.number),
            complete_link=_link(request, all=1),
            can_unlock=self.has_unlock_permission(request),
            **(extra_context or {}),
        )

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        title = gettext("Rate limit overview")
        return self.render(request, "overview.html", title=title, **overview(request))

    def unlock_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_unlock_permission(request):
            raise PermissionDenied
        name = f"admin:{self.opts.app_label}_{self.opts.model_name}_changelist"
        counters_url = reverse(name, current_app=self.admin_site.name)
        try:
            cleared = _unlock(request)
        except StoreError as error:
            failure = gettext("The store failed, so some counters may remain.")
            self.message_user(request, f"{failure} {error}", messages.ERROR)
        else:
            level = messages.SUCCESS if cleared else messages.WARNING
            self.message_user(request, count_in_words(len(cleared)), level)
            if advice := " ".join(still_blocking(cleared, ADVICE_BUDGET)):
                link = f"{counters_url}?state={BLOCKED}", gettext("Show blocked counters")
                message = format_html('{} <a href="{}">{}</a>', advice, *link)
                self.message_user(request, message, messages.WARNING)
        return HttpResponseRedirect(counters_url + _link(request, p=request.GET.get("p")))


def _unlock(request: HttpRequest) -> set[str]:
    actor, posted = str(request.user.get_username()), request.POST
    # A row's own button wins over the boxes that happen to be ticked.
    if "row" not in posted and ("found" in posted or "q" in posted):
        search = search_of(request)
        return unlock_found(search, None, actor=actor, value=search.shown) if search else set()
    tokens = posted.getlist("row") or posted.getlist("selected")
    return unlock_rows(filter(None, (unseal("row", token) for token in tokens)), actor=actor)


def _row(counter: LiveCounter) -> dict[str, Any]:
    return {
        "counter": counter,
        "state": STATES[counter.state],
        "token": seal("row", [counter.key, counter.policy.title, counter.label]),
        "window": in_words(counter.policy.period // 1000),
        "wait": counter.retry_after and in_words(counter.retry_after),
        "reset": counter.reset_after and in_words(counter.reset_after),
    }


def _choices(
    request: HttpRequest, parameter: str, chosen: str | None, options: Iterable[tuple[str, Any]]
) -> list[dict[str, Any]]:
    """As Django's filter template takes them."""
    return [
        {
            "display": text,
            "selected": value == chosen,
            "query_string": _link(request, **{parameter: value}),
        }
        for value, text in [(None, gettext("All")), *options]
    ]


def _link(request: HttpRequest, **changes: Any) -> str:
    kept = {name: request.GET.get(name) for name in (SEARCH, "state", "limit", "all")}
    return "?" + urlencode({name: value for name, value in (kept | changes).items() if value})
