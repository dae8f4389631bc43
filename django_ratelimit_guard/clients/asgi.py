"""An ASGI scope, as a Channels consumer has one, read as if it were a request."""

from io import BytesIO
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest


def as_request(who: Any) -> HttpRequest | None:
    """The request that `who` is or stands for, or None if it is a key's value."""
    if isinstance(who, dict):
        return request_of_scope(who)
    return who if hasattr(who, "META") else None


def request_of_scope(scope: dict[str, Any]) -> HttpRequest:
    if scope.get("type") not in ("http", "websocket"):
        raise TypeError(
            "This dict is no ASGI scope of type 'http' or 'websocket'. Give a request, a scope, "
            "or the key's value: a string, or a tuple for a key of several parts."
        )
    # There is no body to read, and Django raises on a content type or query that it can't decode.
    headers = [each for each in scope.get("headers", ()) if each[0] != b"content-type"]
    query = scope.get("query_string", b"").decode(errors="replace")
    safe = {"method": "GET", "path": "/", **scope, "headers": headers, "query_string": query}
    request = ASGIRequest(safe, BytesIO())
    if "user" in scope:
        request.user = scope["user"]
    return request
