"""An ASGI scope, as a Channels consumer has one, read as if it were a request."""

from io import BytesIO
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest


def as_request(who: Any) -> HttpRequest | None:
    """The request that `who` is or stands for, or None if it is a key's value."""
    if not isinstance(who, dict):
        return who if hasattr(who, "META") else None
    if who.get("type") not in ("http", "websocket"):
        raise TypeError(
            "This dict is no ASGI scope of type 'http' or 'websocket'. Give a request, a scope, "
            "or the key's value: a string, or a tuple for a key of several parts."
        )
    # There is no body to read, and Django raises on a content type or query that it can't decode.
    headers = [each for each in who.get("headers", ()) if each[0] != b"content-type"]
    query = who.get("query_string", b"").decode(errors="replace")
    scope = {"method": "GET", "path": "/", **who, "headers": headers, "query_string": query}
    request = ASGIRequest(scope, BytesIO())
    if "user" in who:
        request.user = who["user"]
    return request
