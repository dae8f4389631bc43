"""`field:` keys: no body draws the count away from the name that the view checks."""

import json
from urllib.parse import urlencode

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import JsonResponse
from django.test import Client
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from django_ratelimit_guard import ratelimit
from tests.login.browsers import HOME_ADDRESS, Browser, address

pytestmark = pytest.mark.usefixtures("clock", "checks")

FORM, JSON = "application/x-www-form-urlencoded", "application/json"
GUESS = {"username": "alice", "password": "x"}
AS_JSON = json.dumps(GUESS)
AS_FORM = urlencode(GUESS).encode()
AS_PARTS = encode_multipart(BOUNDARY, GUESS)
UPLOAD = encode_multipart(BOUNDARY, {**GUESS, "username": SimpleUploadedFile("alice", b"x")})

# Each of these reaches alice's password.
GUESSES = [
    ("/sync/", FORM, b"username=decoy&" + AS_FORM),
    ("/sync/", MULTIPART_CONTENT, AS_PARTS),
    ("/json/", JSON, AS_JSON.encode()),
    ("/json/", JSON, b'{"username": "decoy", "\\u0075sername": "alice", "password": "x"}'),
    ("/json/", "text/plain", AS_JSON.encode("utf-16")),
    ("/json/", FORM, AS_JSON.encode("utf-8-sig")),
    ("/json/", MULTIPART_CONTENT, AS_JSON.encode()),
    ("/drf/", JSON, AS_JSON.encode() + b"\xc3"),
    ("/drf/", f"{JSON}; charset=cp037", AS_JSON.encode("cp037")),
    ("/drf/", "*/*", AS_JSON.encode()),
    ("/drf/", "*/x-www-form-urlencoded", AS_FORM),
    ("/drf/", f"{FORM}; charset=utf-16", AS_FORM.decode().encode("utf-16")),
    ("/drf/", f"multipart/*; boundary={BOUNDARY}", AS_PARTS),
    ("/drf/", MULTIPART_CONTENT, UPLOAD),
]


def send(url, content_type, body, source=HOME_ADDRESS, **meta):
    return Client(REMOTE_ADDR=source).generic("POST", url, body, content_type, **meta)


def test_every_reading_counts_under_the_account(configure, checks):
    configure(LOGIN_LIMITS={"account": (len(GUESSES), 3600)})
    for number, guess in enumerate(GUESSES):
        send(*guess, address(number))
        assert checks() == number + 1, guess
    assert {send(*guess).status_code for guess in GUESSES} == {429}
    assert checks() == len(GUESSES)


@pytest.mark.parametrize("url", ["/json/", "/drf/"])
def test_succeeded_refunds_a_token_view(url):
    browser = Browser(door=url)
    assert {browser.log_in(content_type=JSON).status_code for _ in range(6)} == {201}


def test_odd_bodies_count_per_address_and_the_view_answers():
    bodies = ["[]", "null", '{"username": {"a": 1}}', '{"username": ', "[" * 100_000]
    assert [send("/json/", JSON, body).status_code for body in bodies] == [422, 422, 401, 422, 422]
    assert send("/json/", JSON, "[]").status_code == 429
    assert send("/json/", JSON, "[]", address(1)).status_code == 422


DEEP = AS_JSON[:-1] + ', "x": ' + "[" * 100_000 + "]" * 100_000 + "}"
UNCOUNTABLE = {
    "form and JSON disagree": (FORM, json.dumps({**GUESS, "x": "&username=decoy&"})),
    "too large": (JSON, AS_JSON + " " * 3_000_000),
    "too deep": (JSON, DEEP),
    "too deep in another charset": (f"{JSON}; charset=cp037", DEEP.encode("cp037")),
    "a charset that unzips": (f"{JSON}; charset=zlib", AS_JSON),
    "a slow charset": (f"{JSON}; charset=punycode", AS_JSON),
}


@pytest.mark.parametrize("case", UNCOUNTABLE)
def test_a_body_that_cannot_be_counted_gets_400(checks, case):
    assert send("/json/", *UNCOUNTABLE[case]).status_code == 400
    assert checks() == 0


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_the_view_reads_the_request_as_it_could_without_us(serve, client, size):
    @csrf_exempt
    @ratelimit("1/m", key="field:name")
    def view(request):
        has_body = size > 10 or b"Ann" in request.body
        return JsonResponse([has_body, request.POST["name"], request.FILES["f"].size], safe=False)

    def upload(name):
        return client.post("/x/", {"name": name, "f": SimpleUploadedFile("f", b"x" * size)})

    serve(path("x/", view))
    assert upload("Ann").json() == [True, "Ann", size]
    assert upload(" ANN").status_code == 429
    assert upload("Anna").status_code == 200


def test_a_large_upload_counts_under_its_name_and_each_view_answers_as_usual(checks):
    def upload(url):
        form = {**GUESS, "f": SimpleUploadedFile("f", b"x" * 3_000_000)}
        return Browser().post(url, form).status_code

    assert upload("/bare/json/") == 400
    assert [upload(url) for url in ("/drf/", "/async/", "/json/")] == [401, 200, 400]
    assert checks() == 2
    assert Browser().guess(times=3) == [200, 200, 429]


@st.composite
def damaged_guesses(draw):
    url, content_type, body = draw(st.sampled_from(GUESSES))
    content_type = draw(st.sampled_from([content_type] * 4 + [FORM, JSON, MULTIPART_CONTENT, ""]))
    charsets = ["utf-7", "latin-1", "utf-32", "shift_jis", "rot13", "idna", "undefined"]
    content_type += draw(st.sampled_from([""] * 14 + [f"; charset={each}" for each in charsets]))
    at = draw(st.sampled_from([0, len(body)]) | st.integers(0, len(body)))
    noise = st.binary(max_size=30) | st.sampled_from([b" ", b"&username=b&", b"%00", b"\\ud800"])
    return url, content_type, body[:at] + draw(noise) + body[at:]


HEADERS = st.binary(max_size=40).map(lambda raw: raw.decode("latin-1"))


@pytest.mark.stores("postgres")  # The strictest about the text that it stores.
def test_no_bytes_cause_a_500_or_escape_the_count(store, configure, checks):
    configure(PROXIES=1, LOGIN_LIMITS={"pair": "1/h", "address": None, "account": None})
    assert send("/sync/", FORM, AS_FORM).status_code == 200
    quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}

    @hypothesis_settings(derandomize=True, max_examples=80, **quick)
    @given(damaged_guesses(), HEADERS, HEADERS)
    def guess(request, forged, cookie):
        meta = {
            "HTTP_X_FORWARDED_FOR": f"{forged}, {HOME_ADDRESS}",
            "HTTP_COOKIE": f"ratelimit_device={cookie}",
        }
        assert send(*request, "10.0.0.1", **meta).status_code < 500
        assert checks() == 1

    guess()
