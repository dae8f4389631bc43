"""A number of seconds to wait, in the reader's language."""

from django.utils.translation import gettext, ngettext


def in_words(seconds: int) -> str:
    """A wait such as "2 hours, 5 minutes". It is rounded up, so whoever waits that long gets in."""
    if seconds < 60:
        return _in_seconds(seconds)
    hours, minutes = divmod(-(-seconds // 60), 60)
    days = 0
    if hours >= 24:
        (days, hours), minutes = divmod(hours + bool(minutes), 24), 0
    amounts = [
        (days, ngettext("%(count)d day", "%(count)d days", days)),
        (hours, ngettext("%(count)d hour", "%(count)d hours", hours)),
        (minutes, ngettext("%(count)d minute", "%(count)d minutes", minutes)),
    ]
    return ", ".join(words % {"count": count} for count, words in amounts if count)


def try_again_in(seconds: int) -> str:
    return gettext("Try again in %(wait)s.") % {"wait": _in_seconds(seconds)}


def _in_seconds(count: int) -> str:
    return ngettext("%(count)d second", "%(count)d seconds", count) % {"count": count}
