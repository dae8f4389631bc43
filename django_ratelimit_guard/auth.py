"""The guarded parts of django.contrib.auth, for a site's own views and backends."""

from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.forms import PasswordResetForm
from django.http import HttpRequest, HttpResponse

from .login import devices
from .login.backend import aguarded, guarded
from .login.resets import may_send_mail


class GuardedBackendMixin:
    """Applies LOGIN_LIMITS inside authenticate() and aauthenticate()."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # We wrap the methods instead of overriding them, because Django picks backends by their
        # signature, and a subclass's own authenticate() would run ahead of a mixin's.
        super().__init_subclass__(**kwargs)
        for name, wrap in (("authenticate", guarded), ("aauthenticate", aguarded)):
            if hasattr(cls, name):
                setattr(cls, name, wrap(getattr(cls, name)))


class GuardedModelBackend(GuardedBackendMixin, ModelBackend):
    pass


class GuardedPasswordResetForm(PasswordResetForm):
    """Counts the mails that are really sent. Past the limit it sends nothing, and says nothing."""

    _request: HttpRequest | None = None

    def save(self, *args: Any, **kwargs: Any) -> None:
        self._request = kwargs.get("request")
        super().save(*args, **kwargs)

    def send_mail(
        self,
        subject_template_name: str,
        email_template_name: str,
        context: dict[str, Any],
        from_email: str | None,
        to_email: str,
        html_email_template_name: str | None = None,
    ) -> None:
        if may_send_mail(self._request, to_email):
            templates = subject_template_name, email_template_name
            super().send_mail(*templates, context, from_email, to_email, html_email_template_name)


class TrustDeviceMixin:
    """For a PasswordResetConfirmView: the browser that sets the password becomes a known device."""

    request: HttpRequest

    def form_valid(self, form: Any) -> HttpResponse:
        response: HttpResponse = super().form_valid(form)  # type: ignore[misc]
        devices.trust(self.request, response, form.user)
        return response
