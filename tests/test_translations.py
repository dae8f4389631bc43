"""When these fail after a change of wording, run `make messages` and translate what is new."""

import gettext
import re
import shutil
import sys

import pytest
from django.http import HttpResponse
from django.utils import translation

from django_ratelimit_guard import ratelimit
from tests.support.programs import require
from tests.support.projects import PACKAGE, run

LANGUAGES = ["de", "es", "fr"]


def catalogue(language, ending="po"):
    return PACKAGE / "locale" / language / "LC_MESSAGES" / f"django.{ending}"


def messages(compiled):
    with compiled.open("rb") as file:
        return gettext.GNUTranslations(file)._catalog


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """The messages that the source has now."""
    require("xgettext")
    copy = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("messages") / "package")
    run(sys.executable, "-m", "django", "makemessages", "-l", "de", "--keep-pot", cwd=copy)
    return copy / "locale" / "django.pot"


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_catalogue_is_complete(template, language):
    assert "machine-translated" in catalogue(language).read_text()
    run("msgcmp", catalogue(language), template, cwd=PACKAGE)  # Fuzzy entries fail too.


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_compiled_file_is_current(tmp_path, language):
    run(require("msgfmt"), "--check", "-o", "fresh.mo", catalogue(language), cwd=tmp_path)
    assert messages(catalogue(language, "mo")) == messages(tmp_path / "fresh.mo")


@pytest.mark.parametrize("language", LANGUAGES)
def test_translations_keep_their_placeholders_and_markup(language):
    marks = re.compile(r"%\(\w+\)\w|</?\w+>").findall
    for source, translated in messages(catalogue(language, "mo")).items():
        english = source[0] if isinstance(source, tuple) else source
        assert not english or sorted(marks(translated)) == sorted(marks(english))


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("rate", "form"), [("0/s", 0), ("0/30s", 1)])
def test_a_refusal_has_the_right_plural(rf, language, rate, form):
    waits = {
        "de": ["1 Sekunde", "30 Sekunden"],
        "es": ["1 segundo", "30 segundos"],
        "fr": ["1 seconde", "30 secondes"],
    }
    view = ratelimit(rate)(lambda request: HttpResponse())
    with translation.override(language):
        page = view(rf.get("/", headers={"Accept": "text/html"})).text
    assert re.search(rf"\b{waits[language][form]}\b", page)


def test_an_uncountable_body_is_explained_in_the_visitors_language(rf):
    view = ratelimit("5/m", key="field:name")(lambda request: HttpResponse())
    request = rf.generic("POST", "/", b"{}", "application/json; charset=punycode")
    with translation.override("de"):
        response = view(request)
    assert response.status_code == 400
    assert response["Content-Type"] == "text/plain; charset=utf-8"
    assert response.text == "Der Zeichensatz der Anfrage wird nicht unterstützt."
