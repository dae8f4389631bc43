"""A Django project served by several real worker processes."""

import json
import os
import signal
import sys
from pathlib import Path

from tests.support.servers import Server

ROOT = Path(__file__).parents[2]
# uvicorn's own words; gunicorn_config.py makes gunicorn say them too.
WORKER_READY = "Started server process"
_READY = {"waitress": "Serving on", "uwsgi": "spawned uWSGI worker"}


class Site(Server):
    """Serves `url` with gunicorn, uvicorn, Waitress or uWSGI, once every worker is ready.

    uWSGI speaks only its own protocol, for an Nginx in front. Waitress has one worker.

    Its settings are the module `base` with the upper-case arguments laid over it. These travel as
    JSON, so `rules` is the dotted path of a RULES dict, in a module that settings can import.
    `guard` is merged into RATELIMIT_GUARD. With the default `base`, the database and the local
    store are new files unless they are given. `options` are more arguments for the server.
    """

    stop_signal = signal.SIGINT  # The quick shutdown, which ends the workers too.

    def __init__(
        self,
        server="gunicorn",
        *,
        workers=4,
        preload=False,
        unix=False,
        migrate=True,
        base="tests.settings",
        guard=None,
        rules=None,
        env=None,
        options=(),
        **settings,
    ):
        super().__init__()
        self.workers, self.preload, self.migrate = workers, preload, migrate
        self.options = options
        self.server, self._ready = server, _READY.get(server, WORKER_READY)
        self.socket_path = str(self.folder / "site.sock") if unix else None
        self.address = f"unix:{self.socket_path}" if unix else f"{self.host}:{self.port}"
        self.url = None if unix else f"http://{self.address}"
        self._ready_before = 0
        spec = {"base": base, "settings": settings, "guard": guard or {}, "rules": rules}
        self.env = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.support.site_settings",
            "PYTHONUNBUFFERED": "1",
            "TEST_SITE": json.dumps({**spec, "folder": str(self.folder)}),
            **(env or {}),
        }
        self.process_options.update(cwd=ROOT, env=self.env)

    def manage(self, *arguments):
        """Run a management command with the site's settings, and return what it printed."""
        start = len(self.log)
        self.run(sys.executable, "-m", "django", *arguments)
        return self.log[start:]

    def prepare(self):
        if self.migrate:
            self.run(sys.executable, "-m", "tests.support.site_migrate")

    def start(self):
        self._ready_before = self.log.count(self._ready)
        return super().start()

    def command(self):
        return [sys.executable, *getattr(self, f"_{self.server}")()]

    def is_ready(self):
        ready = self.log.count(self._ready) - self._ready_before
        return ready >= self.workers and super().is_ready()

    def _gunicorn(self):
        return [
            *["-m", "gunicorn", "django.core.wsgi:get_wsgi_application()"],
            *["--bind", self.address, "--workers", self.workers],
            *["--config", "python:tests.support.gunicorn_config"],
            *(["--preload"] if self.preload else []),
            *self.options,
        ]

    def _uvicorn(self):
        return [
            *["-m", "uvicorn", "--factory", "django.core.asgi:get_asgi_application"],
            *(["--uds", self.socket_path] if self.socket_path else ["--port", self.port]),
            # Left on, uvicorn would itself believe X-Forwarded-For from loopback.
            "--no-proxy-headers",
            *["--host", self.host, "--lifespan", "off", "--no-access-log"],
            *["--timeout-worker-healthcheck", 60, "--workers", self.workers],
            *self.options,
        ]

    def _waitress(self):
        application = "django.core.wsgi:get_wsgi_application"
        return ["-m", "waitress", f"--listen={self.address}", *self.options, "--call", application]

    def _uwsgi(self):
        return [
            *["-c", "import pyuwsgi; pyuwsgi.run()", "--master", "--need-app"],
            *["--module", "django.core.wsgi:get_wsgi_application()"],
            *["--socket", self.socket_path or self.address, "--workers", self.workers],
            *self.options,
        ]
