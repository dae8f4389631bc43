"""gunicorn's settings for a Site."""

import gc
from importlib import import_module

from django.conf import settings

from tests.support.sites import WORKER_READY

control_socket_disable = True  # Its one default path would be shared by all sites.
graceful_timeout = 2


def on_starting(server):
    if server.cfg.preload_app:
        # Or each worker would import the views on its first request.
        import_module(settings.ROOT_URLCONF)
        gc.freeze()


def post_worker_init(worker):
    worker.log.info("%s [%s]", WORKER_READY, worker.pid)
