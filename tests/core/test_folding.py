"""Folding, against the weights that a real MariaDB gives to each character."""

import re
import string
import sys
import tracemalloc
import unicodedata
from collections import Counter, defaultdict
from functools import cache
from itertools import product

import pytest
from django.contrib.auth.models import User
from django.db import connections

from django_ratelimit_guard.core import folding
from django_ratelimit_guard.core.folding import fold

ASCII = [chr(point) for point in range(128)]
# Past these only unassigned and private characters lie, and those of plane 14.
POINTS = "SELECT seq FROM seq_0_to_205743 UNION ALL SELECT seq FROM seq_917504_to_917999"


@cache
def fold_inside(text):
    """In the middle of a name, where spaces stay."""
    return fold(f"-{text}-")[1:-1]


def is_assigned(letter):
    return unicodedata.category(letter) not in ("Cn", "Co", "Cs")


def weights_of(alias, collation):
    weight = f"WEIGHT_STRING(CONVERT(CHAR(seq USING utf32) USING utf8mb4) COLLATE {collation})"
    with connections[alias].cursor() as cursor:
        cursor.execute(
            f"SELECT seq, {weight} FROM ({POINTS}) points WHERE seq NOT BETWEEN 55296 AND 57343"
        )
        return {chr(point): each for point, each in cursor.fetchall() if is_assigned(chr(point))}


@pytest.mark.parametrize(
    ("collation", "remainder"),
    [
        pytest.param("utf8mb4_general_ci", 0, marks=pytest.mark.slow),
        # Mostly CJK radicals, Georgian, runes and Bopomofo stay apart.
        pytest.param("utf8mb4_unicode_ci", 222, marks=pytest.mark.slow),
        # Mostly CJK radicals, combining letters, runes and Arabic stay apart.
        ("utf8mb4_uca1400_ai_ci", 387),
    ],
)
def test_what_a_collation_takes_for_equal(mariadb, collation, remainder):
    """Every character that a collation takes for ASCII text folds to that text.

    `remainder` counts the other characters that keep a counter apart from one that the collation
    takes for equal, on MariaDB 10.11 and Python 3.11 (Unicode 14). Two kinds are left out of it:

    - Characters past U+FFFF, under the first two collations. These take them all for equal, but
      3,842 fold to something else, as `𝐚` must fold to `a`.
    - Sequences that a collation weighs as a unit, as in Thai, which were not measured.
    """
    weights = weights_of(mariadb, collation)
    as_ascii = {weights[letter]: letter for letter in ASCII}
    spellings = defaultdict(Counter)
    for letter, weight in weights.items():
        parts = [as_ascii.get(part) for part in re.findall(b"..", weight, re.DOTALL)]
        if None not in parts:
            assert fold_inside(letter) == fold_inside("".join(parts)), ascii(letter)
        if weight != b"\xff\xfd":  # What the older two give to everything past U+FFFF.
            spellings[weight][fold_inside(letter)] += 1
    apart = sum(each.total() - max(each.values()) for each in spellings.values())
    assert apart <= remainder


def test_characters_past_the_basic_plane_are_one_unless_they_spell_something():
    assert len({fold(f"{letter}田") for letter in "𠮷😀𐐀\U0010fffd\ufffd"}) == 1
    assert fold("𝐚🅛ice") == "alice"


def test_case_and_nfkc_make_no_difference():
    apart = []
    for letter in filter(is_assigned, map(chr, range(sys.maxunicode + 1))):
        forms = {letter, letter.upper(), letter.lower(), unicodedata.normalize("NFKC", letter)}
        if len(forms) > 1 and len(set(map(fold_inside, forms))) > 1:
            apart.append(letter)
    # Arabic marks, which NFKC puts on a space and which the collations ignore.
    assert len(apart) == 14
    assert all(unicodedata.name(letter).endswith("ISOLATED FORM") for letter in apart)


@pytest.mark.parametrize(
    "spellings",
    [
        "søren soren",
        "Łukasz lukasz",
        "æ ae",
        "roß ross ros",
        "カナ かな ｶﾅ",
        "u٤२ u42",
        "l·l ŀl ll",
    ],
)
def test_examples(spellings):
    assert len(set(map(fold, spellings.split()))) == 1


def test_different_ascii_names_stay_different():
    letters = string.ascii_lowercase + string.digits + string.punctuation + " "
    names = ["<{}{}>".format(*pair) for pair in product(letters, ["", *letters])]
    assert {name for name in names if fold(name) != name} == {"<ss>"}


def test_a_name_that_finds_the_account_on_mariadb_has_its_counter(mariadb):
    users = User.objects.db_manager(mariadb)
    users.create(username="alice")
    for name in ["ALICE", "álíçè", "alice  ", "alıce"]:
        assert fold(users.get_by_natural_key(name).username) == fold(name)


def test_a_long_run_of_accents_is_no_trouble():
    assert fold("a" + "\u0316\u0301" * 500_000) == "a"


def test_a_name_of_many_different_letters_is_not_folded_one_by_one(client, monkeypatch):
    steps, plainer = [], folding._plainer
    monkeypatch.setattr(folding, "_plainer", lambda letter: steps.append(1) or plainer(letter))
    name = "".join(map(chr, range(0x20000, 0x20000 + 20_000)))
    client.post("/accounts/login/", {"username": name, "password": "x"})
    assert len(steps) < 10_000


def test_a_name_that_would_swell_past_any_account_is_left_as_it_is():
    name = "\ufdfa" * 830_000
    tracemalloc.start()
    assert fold(name) is name
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(name)
    assert fold(name[:200]) == unicodedata.normalize("NFKD", name[:200])


@pytest.mark.parametrize("padding", ["\u3000", "\u2028", "\u200b", "\u00a8", " \u0301"])
def test_no_amount_of_padding_makes_a_name_too_long(padding):
    assert fold(padding * 20_000 + "Al" + "\u200b" * 20_000 + "ice" + padding * 20_000) == "alice"
