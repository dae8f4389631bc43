"""The client's address, behind proxies or not."""

from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from itertools import islice
from typing import Any

from django.http import HttpRequest

from ..conf import Config, get_config, warn_once
from ..core.addresses import canonical, hops, is_within
from .asgi import request_of_scope

UNKNOWN = "unknown"

_FORWARDING_HEADERS = (
    "HTTP_X_FORWARDED_FOR",
    "HTTP_FORWARDED",
    "HTTP_X_REAL_IP",
    "HTTP_CF_CONNECTING_IP",
    "HTTP_TRUE_CLIENT_IP",
)

_canonical_peer = lru_cache(maxsize=4096)(canonical)


def client_ip(request: HttpRequest | dict[str, Any]) -> str:
    """The address of a request or an ASGI scope, in its canonical spelling, or "unknown"."""
    if isinstance(request, dict):
        request = request_of_scope(request)
    config, meta = get_config(), request.META
    peer = _canonical_peer(meta.get("REMOTE_ADDR") or "")
    if config.proxies:
        if client := _forwarded_for(meta, peer, config):
            return client
        if peer and (isinstance(config.proxies, int) or is_within(peer, config.proxies)):
            warn_once(
                "RATELIMIT_GUARD['PROXIES'] is set, but a request came with no client address in "
                f"{config.proxy_header}. Unless it was a health check, all visitors are sharing "
                "the proxy's counter. Check PROXIES, and that the proxy sends this header. Run "
                "Waitress with --no-clear-untrusted-proxy-headers. With uwsgi_pass, nginx is not "
                "counted in PROXIES."
            )
    elif peer and _is_forwarded(meta, config) and not ip_address(peer).is_global:
        warn_once(
            "Requests arrive from a private address with a forwarding header, but "
            "RATELIMIT_GUARD['PROXIES'] is 0, so all visitors are sharing the proxy's counter. "
            "Set PROXIES to the number of proxies in front of the site, not counting an nginx "
            "that uses uwsgi_pass."
        )
    if peer is None:
        warn_once(
            "A request has no client address, as on a unix socket. All such requests share one "
            "counter. Have the proxy send a forwarding header, and set RATELIMIT_GUARD['PROXIES']."
        )
    return peer or UNKNOWN


def is_exempt(request: HttpRequest | None) -> bool:
    """Whether limits are off, for everyone or for this client."""
    config = get_config()
    return not config.enabled or bool(config.allow and request and is_allow_listed(request, config))


def is_allow_listed(request: HttpRequest, config: Config) -> bool:
    meta = request.META
    peer = _canonical_peer(meta.get("REMOTE_ADDR") or "")
    address = _forwarded_for(meta, peer, config) if config.proxies else None
    # A peer that forwards for others must not lend them its exemption.
    if address is None and not _is_forwarded(meta, config):
        address = peer
    return address is not None and is_within(address, config.allow)


def _is_forwarded(meta: Mapping[str, Any], config: Config) -> bool:
    return config.proxy_header in meta or not meta.keys().isdisjoint(_FORWARDING_HEADERS)


def _forwarded_for(meta: Mapping[str, Any], peer: str | None, config: Config) -> str | None:
    """The address that our proxies vouch for, if they do."""
    chain = hops(config.proxy_header, meta.get(config.proxy_header, ""))
    if isinstance(config.proxies, int):
        return next(islice(chain, config.proxies - 1, None), None)
    if peer and not is_within(peer, config.proxies):
        return None
    hop = None
    for hop in chain:
        if hop is None or not is_within(hop, config.proxies):
            break
    return hop
