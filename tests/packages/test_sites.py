"""Runs the promises and the cases of each site, in a process with that site's settings."""

import os
import subprocess
import sys
from importlib import import_module

import pytest

from django_ratelimit_guard.login import table
from tests.support.projects import ROOT

SITES = "plain", "allauth", "wagtail"


def run_site(site, marks, **variables):
    paths = [ROOT / "tests/packages/promises.py", *ROOT.glob(f"tests/packages/{site}/*cases.py")]
    command = [sys.executable, "-m", "pytest", "-q", "--ds", f"tests.packages.{site}.settings"]
    # These plugins would take longer to load than many of the tests take to run.
    command += ["-p", "no:hypothesispytest", "-p", "no:xdist", "-p", "no:cacheprovider"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    result = subprocess.run(
        [*command, "-m", marks, *paths],
        cwd=ROOT,
        env=env | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("site", ["plain", "allauth"])
def test_the_quick_cut(site):
    run_site(site, "not slow", QUICK_CUT="1")


@pytest.mark.slow
@pytest.mark.parametrize("site", SITES)
def test_every_door_on_both_stores(site):
    run_site(site, "slow or not slow")


def test_every_package_in_the_table_has_a_site():
    settings = [import_module(f"tests.packages.{site}.settings") for site in SITES]
    tried = {package for each in settings for package in each.PACKAGES_TRIED}
    # Its rows only say that the social logins check no password.
    assert set(table._row_makers()) - tried == {"dj_rest_auth.registration"}
