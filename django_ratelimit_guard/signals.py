"""The signals. A receiver that raises is logged, and changes no response."""

from django.dispatch import Signal

from .conf import logger

limit_exceeded = Signal()  # request, decision
unlocked = Signal()  # value, count
store_failed = Signal()  # error
store_recovered = Signal()


def notify(signal: Signal, **arguments: object) -> None:
    try:
        signal.send_robust(__package__, **arguments)
    except Exception:  # send_robust() itself fails while logging a receiver that has no name.
        logger.exception("A signal's receiver failed.", extra={"event": "receiver_failed"})
