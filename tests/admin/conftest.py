from tests.operations.conftest import alice, patience  # noqa: F401
