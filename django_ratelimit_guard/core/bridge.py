"""One body of code for sync and async callers, within the engine and the stores.

Whatever leads to a store call is a coroutine with an `is_async` argument. When that is false the
coroutine never suspends, so `run` can finish it with no event loop and no thread.
"""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

T = TypeVar("T")


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise RuntimeError("A coroutine that was told is_async=False has suspended.")


async def blocking(is_async: bool, function: Callable[..., T], *args: Any) -> T:
    """Call a function that may block, off the event loop if there is one."""
    return await sync_to_async(function)(*args) if is_async else function(*args)
