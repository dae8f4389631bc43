"""Runs what is peculiar to Wagtail, dj-rest-auth and djoser, each in its site's process."""

import pytest

from .test_sites import run_site


@pytest.mark.slow
@pytest.mark.parametrize("file", ["wagtail/cases.py", "plain/api_cases.py", "allauth/api_cases.py"])
def test_the_cases(file):
    run_site(file.partition("/")[0], file)
