"""Clients and limits as links, to the pages that this site has and this user may see."""

from django.contrib.admin import AdminSite
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import conditional_escape, format_html, format_html_join
from django.utils.http import urlencode

from ..models import AuditEntry, Counter
from ..operations.names import Name, limit_in_words, names_in
from ..operations.search import Search
from .searching import SEARCH, seal


class Links:
    def __init__(self, site: AdminSite, request: HttpRequest) -> None:
        self._site, self._request = site, request
        self.counters_url = self._url(Counter, "changelist")
        self.overview_url = self._url(Counter, "overview")
        self.audit_url = self._url(AuditEntry, "changelist")

    def client(self, key: str, label: str) -> str:
        """Each value of a counter's key, as a link to the counters that have it."""
        links = [(self._search_for(name),) for name in names_in(key, label)]
        return format_html_join(", ", "{}", links)

    def network(self, part: str, label: str) -> str:
        """No counter has a whole network in its key, so there is nothing to search for."""
        return _shown(Name([part], label))

    def limit(self, title: str) -> str:
        return _link(self.counters_url, {"limit": title}, limit_in_words(title))

    def _search_for(self, name: Name) -> str:
        search = {SEARCH: seal(SEARCH, Search(name.parts, str(name)))}
        return _link(self.counters_url if name.parts else "", search, _shown(name))

    def _url(self, model: type[Model], view: str) -> str:
        if not may_view(self._site, model, self._request):
            return ""
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, current_app=self._site.name)


def may_view(site: AdminSite, model: type[Model], request: HttpRequest) -> bool:
    return site.is_registered(model) and site.get_model_admin(model).has_view_permission(request)


def _shown(name: Name) -> str:
    text = format_html("<bdi>{}</bdi>", name.text)
    if name.fingerprint:
        text += format_html(' <span class="rlg-fingerprint">{}</span>', name.fingerprint)
    return text


def _link(page: str, parameters: dict[str, str], text: str) -> str:
    if not page:
        return conditional_escape(text)
    return format_html('<a href="{}?{}">{}</a>', page, urlencode(parameters), text)
