"""The signals. A receiver that raises is logged, unless it has broken the site's transaction."""

from django.dispatch import Signal

from .conf import logger
from .transactions import raise_if_transaction_lost

limit_exceeded = Signal()  # request, decision
unlocked = Signal()  # value, count
store_failed = Signal()  # error
store_recovered = Signal()


def notify(signal: Signal, **arguments: object) -> None:
    results: list[object]
    try:
        results = [result for _, result in signal.send_robust(__package__, **arguments)]
    except Exception as error:  # send_robust() itself fails while logging a nameless receiver.
        logger.exception("A signal's receiver failed.", extra={"event": "receiver_failed"})
        results = [error.__context__]
    for result in results:
        if isinstance(result, Exception):
            raise_if_transaction_lost(result)
