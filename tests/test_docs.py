"""The manual keeps up with the code. Checks and settings: tests/checks/test_docs.py."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
from django.core.management import get_commands, load_command_class
from django.core.management.base import BaseCommand
from django.dispatch import Signal

import django_ratelimit_guard
from django_ratelimit_guard import auth, compat, signals

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text("utf-8")
COMMANDS = [name for name, app in get_commands().items() if app == "django_ratelimit_guard"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def test_the_reference_has_every_export():
    names = [*django_ratelimit_guard.__all__, *compat.__all__]
    names += [name for name, value in vars(signals).items() if isinstance(value, Signal)]
    names += [n for n, value in vars(auth).items() if inspect.getmodule(value) is auth]
    assert [name for name in names if not re.search(rf"`{name}[`(]", REFERENCE)] == []


def test_the_reference_has_the_real_signatures():
    documented = re.findall(r"^\| `(\w+)\((.*)\)` \|", REFERENCE, re.MULTILINE)
    assert len(documented) == 13
    for name, arguments in documented:
        real = inspect.signature(getattr(django_ratelimit_guard, name))
        bare = [each.replace(annotation=each.empty) for each in real.parameters.values()]
        assert f"({arguments})" == str(inspect.Signature(bare)).replace("'", '"')


def test_the_references_modules_have_their_names():
    rows = re.findall(r"^\| `([a-z._]+)`(?:, `\S+`)? \| (`[^|;]+)", REFERENCE, re.MULTILINE)
    assert len(rows) == 8
    for module, names in rows:
        module = import_module(f"django_ratelimit_guard.{module}")
        assert [name for name in re.findall(r"`(\w+)`", names) if not hasattr(module, name)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_documented(name):
    def options(command):
        return set(command.create_parser("manage.py", name)._option_string_actions)

    manual = (ROOT / "docs" / "commands.md").read_text("utf-8")
    section = manual.partition(f"## {name}\n")[2].partition("\n## ")[0]
    own = options(load_command_class("django_ratelimit_guard", name)) - options(BaseCommand())
    assert f"`{name}`" in REFERENCE
    assert own and [option for option in own if option not in section] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists():
            broken.append(path)
        elif anchor:
            titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            if anchor not in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]:
                broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
