"""Reading the results of our system checks."""

from django.core.checks import run_checks


def found(deploy=False):
    """Our messages as "E001 text hint". W001 also sees the views of other test modules."""
    return [
        f"{message.id[-4:]} {message.msg} {message.hint}"
        for message in run_checks(include_deployment_checks=deploy)
        if (message.id or "").startswith("django_ratelimit_guard.")
        and (not message.id.endswith("W001") or "tests.checks." in message.msg)
    ]


def assert_only(code, words, deploy=False):
    [message] = found(deploy)
    assert message.startswith(code)
    assert words in message
