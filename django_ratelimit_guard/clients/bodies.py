"""A field of the body, read in every way that the view might read it."""

import codecs
import json
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler
from django.http import HttpRequest, QueryDict, RawPostDataException, UnreadablePostError
from django.http.multipartparser import MultiPartParser, MultiPartParserError
from django.utils.translation import gettext as _

from ..core.exceptions import UncountableBody

_MULTIPART = "multipart/form-data"


def django_request(request: Any) -> HttpRequest:
    """The HttpRequest itself, where DRF has wrapped it."""
    if not isinstance(request, HttpRequest):
        inner = getattr(request, "_request", None)
        request = inner if isinstance(inner, HttpRequest) else request  # Tests pass mocks too.
    return request  # type: ignore[no-any-return]


def read_field(request: HttpRequest, name: str) -> str:
    """The field's value, or "" if no reading of the body has one."""
    if getattr(request, "_ratelimit_ignores_body", False):
        return ""
    values = set()
    for reading in _readings(request):
        value = reading.get(name) if isinstance(reading, Mapping) else None
        # Serializers and the ORM turn a number, or an upload, into the name that it spells.
        if isinstance(value, str | int | float | UploadedFile) and value != "":
            values.add(str(value))
    if len(values) > 1:
        message = _("The body can be read in ways that disagree about %(name)r.")
        raise UncountableBody(message % {"name": name})
    return values.pop() if values else ""


@contextmanager
def ignoring_body(request: Any) -> Iterator[None]:
    """Within this block every field reads as missing, and so counts per address."""
    request._ratelimit_ignores_body = True
    try:
        yield
    finally:
        del request._ratelimit_ignores_body


def _readings(given: HttpRequest) -> Iterator[object]:
    request = django_request(given)
    encoding = _encoding(request)
    if hasattr(request, "_files"):
        yield from (request.POST, request.FILES)
    try:
        body = request.body
    except RawPostDataException:  # Parsed already, by the CSRF check or by DRF.
        yield getattr(given, "data", None)
        return
    except RequestDataTooBig as error:
        # A view that streams the body would find a name here that we haven't counted.
        if (request.method, request.content_type) != ("POST", _MULTIPART):
            raise UncountableBody(_("The body exceeds DATA_UPLOAD_MAX_MEMORY_SIZE.")) from error
        yield from _multipart(request, _spooled(request), encoding)
        return
    except (UnreadablePostError, ValueError):
        return

    # We parse a copy, so that the view finds the request as it was. If the form has been parsed
    # already we leave it at that, because the site may have tidied the values that the view reads.
    claimed = "" if hasattr(request, "_files") and request.POST else request.content_type or ""
    # DRF lets a content type such as "*/*" match its form parser.
    if claimed == "application/x-www-form-urlencoded" or "*" in claimed:
        with suppress(SuspiciousOperation, ValueError):
            yield QueryDict(body, encoding=encoding)
    if claimed.startswith("multipart/"):
        yield from _multipart(request, BytesIO(body), encoding)
    if encoding == "utf-8" and b"{" not in body:
        return
    # json.loads() detects the charset, while DRF uses the one that the request names.
    for charset in {json.detect_encoding(body), encoding}:
        with suppress(ValueError):
            yield _json(codecs.getreader(charset)(BytesIO(body), "surrogatepass").read())


def _multipart(request: HttpRequest, body: Any, encoding: str) -> Sequence[object]:
    try:
        body.seek(0)
        return MultiPartParser(request.META, body, [_NameOnly()], encoding).parse()
    except (SuspiciousOperation, MultiPartParserError, ValueError, LookupError):
        return ()
    finally:
        body.seek(0)


def _spooled(request: Any) -> Any:
    """The stream of a large upload, moved to a file so that the view can read it after us."""
    if not request._stream.seekable():
        spool = TemporaryFile()  # noqa: SIM115
        weakref.finalize(request, spool.close)
        try:
            copyfileobj(request._stream, spool)
        except OSError as error:
            raise UncountableBody(_("The body could not be read.")) from error
        request._stream = spool
    return request._stream


class _NameOnly(FileUploadHandler):
    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        return None

    def file_complete(self, file_size: int) -> "UploadedFile[bytes]":
        return UploadedFile(BytesIO(), self.file_name)


def _encoding(request: HttpRequest) -> str:
    """The charset that the client names, unless it is a codec that unzips or takes minutes."""
    encoding = request.encoding or settings.DEFAULT_CHARSET
    with suppress(LookupError, UnicodeError):
        "".encode(encoding)
        if codecs.lookup(encoding).name not in ("punycode", "idna"):
            return encoding
    raise UncountableBody(_("The body's charset is not supported."))


def _json(text: str) -> object:
    try:
        return json.loads(text) if "{" in text else None
    except RecursionError as error:
        # The view may have more stack left than we do, and so parse an object that we can't.
        if text.count("]") + text.count("}") > 100:
            raise UncountableBody(_("The body is nested too deeply.")) from error
        return None
