"""The one background thread of a process, for work that is due even if no request comes."""

from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread, current_thread

from django.db import connections

from ..conf import logger
from ..transactions import in_test_case

Job = Callable[[], object]


class FlushTimer:
    """Its thread starts when a job is scheduled, and ends when none is left."""

    def __init__(self) -> None:
        self._seconds_left: dict[Job, int] = {}
        self._thread: Thread | None = None
        self._lock = Lock()
        self._cancelled = Event()

    def schedule(self, job: Job, seconds: int = 1) -> None:
        """Run a job once, within this many seconds, unless it is waiting to run already."""
        # Another thread would never see what a TestCase wrote, so a later request does the work.
        if (job in self._seconds_left and self._is_running()) or in_test_case():
            return
        with self._lock:
            self._seconds_left.setdefault(job, seconds)
            if not self._is_running():
                self._thread = Thread(target=self._run, name="ratelimit-guard-flush", daemon=True)
                # If the process can start no thread, the job stays queued for the next call.
                with suppress(RuntimeError):
                    self._thread.start()

    def cancel(self) -> None:
        """Wait a little for a running job, which would else reopen what the caller closes."""
        self._cancelled.set()
        thread = self._thread
        if thread and thread.is_alive() and thread is not current_thread():
            thread.join(2)

    def _is_running(self) -> bool:
        thread = self._thread
        return thread is not None and thread.is_alive()  # A fork leaves the thread behind.

    def _run(self) -> None:
        while not self._cancelled.wait(1):
            for job in self._take_due_jobs():
                try:
                    job()
                except Exception:
                    logger.exception("Counts could not be written.", extra={"event": "count_lost"})
            connections.close_all()
            with self._lock:
                if not self._seconds_left:
                    self._thread = None
                    return

    def _take_due_jobs(self) -> list[Job]:
        with self._lock:
            waiting = self._seconds_left
            self._seconds_left = {job: left - 1 for job, left in waiting.items() if left > 1}
        return [job for job, left in waiting.items() if left <= 1]
