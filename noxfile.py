"""`make matrix`: each supported Django, on the oldest and newest of its Pythons that are installed.

make matrix NOX_ARGS="-t django5.2" PYTEST_ARGS="tests/stores -x"
"""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import nox

PYTHONS = {
    "5.2": ["3.10", "3.11", "3.12", "3.13", "3.14"],
    "6.0": ["3.12", "3.13", "3.14"],
    "6.1": ["3.12", "3.13", "3.14"],
}

nox.options.reuse_venv = "yes"


def output_of(*command):
    """What a command prints, or "" if it is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    result = subprocess.run(command, capture_output=True, text=True)
    return "" if result.returncode else result.stdout.strip()


@cache
def interpreter(version):
    """On PATH, or else among pyenv's versions, whose shims only run the selected ones."""
    candidates = [f"python{version}"]
    if root := output_of("pyenv", "root"):
        candidates += sorted(Path(root).glob(f"versions/{version}.*/bin/python"), reverse=True)
    paths = (output_of(each, "-c", "import sys; print(sys.executable)") for each in candidates)
    return next(filter(None, paths), None)


def add_session(django, python, redis, slow=False):
    name = f"django{django}-py{python}-redis{redis}"

    @nox.session(name=name, python=interpreter(python), tags=[f"django{django}"])
    def run_tests(session):
        groups = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), "test")
        session.install(
            "-e", ".[redis,challenge]", f"django=={django}.*", f"redis=={redis}.*", *groups
        )
        chosen = ["-m", "" if slow else "not slow"]
        if python == "3.10":  # The allauth that we know needs Python 3.11.
            chosen += ["--deselect", "tests/packages/test_sites.py::test_the_quick_cut[allauth]"]
        session.run("pytest", "-n", "2", "-W", "error", *chosen, *session.posargs)


for django, supported in PYTHONS.items():
    if installed := [version for version in supported if interpreter(version)]:
        add_session(django, installed[0], redis=5)
        # The slow tests take longer than all the other sessions together, so one session has them.
        add_session(django, installed[-1], redis=8, slow=django == max(PYTHONS))
    else:
        print(f"Django {django} is left out: it needs one of Python {', '.join(supported)}.")
