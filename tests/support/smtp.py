"""A real SMTP server on loopback, which can be told to turn mail away."""

import socket
from email import message_from_bytes, policy

import django
from aiosmtpd.controller import Controller

BACKEND = "django.core.mail.backends.smtp.EmailBackend"


class Smtp:
    """`mails` has what it accepted. Set `reply` to "451 Try later" to have it fail."""

    def __init__(self):
        self.mails, self.reply = [], "250 OK"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        self._server = Controller(self, "127.0.0.1", self.port, server_hostname="localhost")
        self._server.ready_timeout = 60
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop()
        self._server = None

    @property
    def settings(self):
        if django.VERSION >= (6, 1):
            options = {"host": "127.0.0.1", "port": self.port}
            return {"MAILERS": {"default": {"BACKEND": BACKEND, "OPTIONS": options}}}
        return {"EMAIL_BACKEND": BACKEND, "EMAIL_HOST": "127.0.0.1", "EMAIL_PORT": self.port}

    async def handle_DATA(self, server, session, envelope):
        if self.reply.startswith("250"):
            self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return self.reply
