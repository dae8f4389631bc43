"""The models and their migrations."""

from tests.operations.helpers import run


def test_the_migration_matches_the_models():
    assert "No changes" in run("makemigrations", "django_ratelimit_guard", "--check", "--dry-run")
