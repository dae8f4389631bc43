"""django-two-factor-auth, whose login is a wizard: one URL takes the password, then a token."""

from functools import partial
from pkgutil import resolve_name
from typing import Any

from django.http import HttpRequest

from ...urlconf.views import instance_of
from ..guards import Login
from ..table import Row
from ..verification import Verification
from .otp import BACKUP_TOKEN, TOKEN

_STORAGE = "formtools.wizard.storage.get_storage"


def _wizard(request: Any) -> Any:
    """An instance of the view, set up as far as its dispatch() does before it handles a POST."""
    wizard = instance_of(request.resolver_match.func)
    wizard.setup(request)
    wizard.prefix = wizard.get_prefix(request)
    wizard.storage = resolve_name(_STORAGE)(wizard.storage_name, wizard.prefix, request, None)
    return wizard


def _pending_user(request: HttpRequest) -> Any:
    return _wizard(request).get_user()


def _checks(secret: str, request: HttpRequest) -> bool:
    """Whether the wizard will check this secret. Its buttons for other steps check none."""
    wizard, posted = _wizard(request), request.POST
    other_step = posted.get("wizard_goto_step")
    if "challenge_device" in posted or (other_step and other_step in wizard.get_form_list()):
        return False
    step = posted.get(f"{wizard.prefix}-current_step", "").strip()  # As its form field does.
    if step == wizard.AUTH_STEP or wizard.storage.current_step is None:
        return secret == "password"
    if not (user := wizard.get_user()) or step not in (wizard.TOKEN_STEP, wizard.BACKUP_STEP):
        return False
    # For a user with no backup tokens, the backup step checks the usual device.
    is_backup = step == wizard.BACKUP_STEP and user.staticdevice_set.exists()
    return secret == (BACKUP_TOKEN if is_backup else TOKEN)


def _moved_on(request: HttpRequest, response: Any) -> bool:
    """A wrong secret shows its own step again, with the form as it was posted."""
    wizard = getattr(response, "context_data", {}).get("wizard")
    return wizard is not None and not wizard["form"].is_bound


def rows() -> list[Row]:
    view = "two_factor.views.LoginView"
    login = Login(
        fields=["auth-username"],
        when=partial(_checks, "password"),
        succeeded=_moved_on,
        is_form=True,
    )
    token = partial(Verification, user=_pending_user, succeeded=_moved_on)
    tokens = [token(secret=each, when=partial(_checks, each)) for each in (TOKEN, BACKUP_TOKEN)]
    used = "AUTH_STEP", "TOKEN_STEP", "BACKUP_STEP", "get_form_list", "get_prefix", "get_user"
    needs = [
        *(f"{view}.{name}" for name in used),
        _STORAGE,
        "two_factor.views.utils.LoginStorage.current_step",
    ]
    return [
        Row(view, login, *tokens, needs=needs),
        # This admin's login only redirects to the wizard.
        Row("two_factor.admin.AdminSiteOTPRequiredMixin", action="login"),
    ]


PACKAGES = {"two_factor": rows}
