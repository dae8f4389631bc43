"""Real HTTP requests, one at a time or in a burst."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import urllib3

CSRF_TOKEN = "t" * 32


def fetch(url, *, method=None, form=None, body=None, headers=None, cookies=None, source=None):
    """Send one request on a new connection, with no retry or redirect; return urllib3's response.

    A `form` is posted with a valid CSRF token. `source` is the loopback address to send from,
    such as "127.0.0.2".
    """
    method, body, headers = _message(method, form, body, headers, cookies)
    with urllib3.connection_from_url(url, source_address=source and (source, 0)) as pool:
        target = urllib3.util.parse_url(url).request_uri
        return pool.urlopen(method, target, body, headers, retries=False, timeout=60)


def _message(method=None, form=None, body=None, headers=None, cookies=None):
    headers, cookies = dict(headers or {}), dict(cookies or {})
    if form is not None:
        token = cookies.setdefault("csrftoken", CSRF_TOKEN)
        body = urlencode({"csrfmiddlewaretoken": token, **form})
        headers.setdefault("Content-Type", "application/x-www-form-urlencoded")
    if cookies:
        headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
    return method or ("GET" if body is None else "POST"), body, headers


def burst(url, count, concurrency=50, *, each=lambda index: {}, **options):
    """Send `count` requests, `concurrency` at a time, and return their responses in order.

    `options` go to fetch(), and `each(index)` gives those that differ between requests.
    """

    def send(index):
        return fetch(**{"url": url, **options, **each(index)})

    with ThreadPoolExecutor(concurrency) as threads:
        return list(threads.map(send, range(count)))


def all_at_once(requests):
    """Send every request before any answer is read, and return their statuses in order.

    Each request is a URL and a form, or None for a GET. Threads would start too slowly to have
    hundreds in flight.
    """
    with ExitStack() as stack:
        connections = []
        for url, form in requests:
            _, host, path, query, _ = urlsplit(url)
            connections.append(connection := HTTPConnection(host, timeout=60))
            stack.callback(connection.close)
            method, body, headers = _message(form=form)
            connection.request(method, f"{path}?{query}", body, headers)
        return [connection.getresponse().status for connection in connections]
