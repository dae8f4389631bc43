"""LOGIN_LIMITS: which counters a try at a password meets, and which a success gets back.

A guard charges each posted name before the view runs. A guarded backend then charges each call of
authenticate(), but only on the counters that the guard has not paid for.
"""

from collections.abc import Sequence
from typing import Any, cast

from django.http import HttpRequest

from ..clients.address import is_exempt
from ..clients.keys import EXACT, USER, Reader, make_part, user_part
from ..conf import get_config, per_settings
from ..core.counters import Check
from ..engine.charges import Charge
from ..engine.engine import get_engine
from ..serving.limits import Limit
from ..serving.policies import NO_SCOPE
from . import devices, names
from .limits import GuardLimit
from .signin import LoginAttempt, SignIn, signin_of

# These three read a KnownDevice, where other keys read a request.
_OWNER = Reader("user", USER, lambda known: user_part(known.user))
_DEVICE = Reader("device", EXACT, lambda known: make_part(EXACT, known.device))
_PASSWORD = Reader("password", EXACT, lambda known: (EXACT, known.generation, "known devices"))


@per_settings
def login_limits() -> dict[str, Limit]:
    rates = get_config().login_limits
    designs: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        "pair": (rates["pair"], ("field:username", "ip"), {"lockout": rates["lockout"]}),
        "address": (rates["address"], "ip", {}),
        "account": (rates["account"], "field:username", {}),
        "device": (rates["pair"], (_OWNER, _DEVICE), {"clear_on_success": True}),
        "devices": (rates["account"], (_OWNER, _PASSWORD), {}),
    }
    limits: dict[str, Limit] = {}
    for role, (rate, key, options) in designs.items():
        if rate is not None:
            # Showing the other limits would tell a stranger how often other people have failed.
            traits = {"quiet": role not in ("pair", "device")}
            limits[role] = GuardLimit(rate, key, name=f"login-{role}", traits=traits, **options)
    return limits


def new_attempt(signin: SignIn, name: str) -> LoginAttempt:
    """The counters that a try at this name meets. Nothing is charged yet."""
    limits, request, name = login_limits(), signin.request, names.as_looked_up(name)
    known: Any = request and devices.recognise(request, name, signin.owns)
    if known:
        own = [limits[role] for role in ("device", "devices") if role in limits]
        checks = [check for limit in own if (check := limit.check(known, NO_SCOPE, 0))]
        return LoginAttempt(name, checks, from_known_device=True)
    values = {"account": [name]}
    if request is not None:  # An empty value stands for the request's address.
        values = {"pair": [name, ""], "address": [""], **values}
    roles = [role for role in values if role in limits]
    claims = (limits[role].check_values(values[role], request) for role in roles)
    return LoginAttempt(name, [check for check in claims if check])


def charge_call(signin: SignIn, name: str) -> LoginAttempt:
    """Charge one call of authenticate()."""
    if is_exempt(signin.request) or _is_verification(signin, name):
        call = LoginAttempt(name, [])
    else:
        call = new_attempt(signin, name)
        unused = {check.key for check in _unused_checks(signin)}
        call.prepaid = [check for check in call.checks if check.key in unused]
        call.checks = [check for check in call.checks if check.key not in unused]
        if call.checks:
            call.decision = get_engine().hit(call.checks, signin.request, signin.state, None)
            signin.state.record(call.decision)
    signin.calls.append(call)
    return call


def accept(signin: SignIn, call: LoginAttempt, user: Any) -> None:
    """A guarded backend has accepted this call's password."""
    call.user = user
    # A guard with `succeeded` waits for more than the password, such as a code in the same form.
    if not any(guard.purpose == "login" and guard.succeeded for guard in signin.guards):
        # A guard finds no name in the body when it comes another way, as in Basic auth.
        own = [
            each
            for each in signin.attempts
            if not each.name or _is_same_account(signin, each, call)
        ]
        _refund(signin, [call], _unshared(signin, own, _unused_checks(signin)))


def backend_accepted(request: HttpRequest) -> bool:
    return any(call.user for call in signin_of(request).calls)


def refund_success(signin: SignIn, user: Any = None) -> None:
    """Refund a login that succeeded. `user` is None if `succeeded` said so, and not login()."""
    # If no guarded backend accepted a password, another backend accepted the last one.
    proved = [call for call in signin.calls if call.user] or signin.calls[-1:]
    own = signin.attempts
    checks = _unused_checks(signin) if user else [check for each in own for check in each.checks]
    if len(posted := {each.name for each in own}) > 1:  # Some may be guesses at other accounts.
        user = user or (proved and proved[-1].user) or names.owner_of_all(posted, signin.owns)
        own = [each for each in own if user and names.is_own(user, each.name, signin.owns)]
    _refund(signin, proved, _unshared(signin, own, checks))


def proved_name(signin: SignIn) -> str:
    """The name that the password was right for, or "" if that is in doubt."""
    tried = [call for call in signin.calls if call.user][-1:] or signin.calls[-1:]
    candidates = {each.name for each in tried or signin.attempts}
    return candidates.pop() if len(candidates) == 1 else ""


def _refund(signin: SignIn, calls: list[LoginAttempt], checks: list[Check]) -> None:
    signin.refund([*checks, *(check for call in calls for check in call.prepaid)])
    for call in calls:
        for charge in cast(Sequence[Charge], call.decision._charges):
            charge.refund_success(call.checks)


def _unused_checks(signin: SignIn) -> list[Check]:
    """What the guards have charged, and no call of authenticate() has used up."""
    used = {check.key for call in signin.calls for check in call.prepaid}
    return [check for each in signin.attempts for check in each.checks if check.key not in used]


def _unshared(signin: SignIn, own: list[LoginAttempt], checks: list[Check]) -> list[Check]:
    """Leave out the counters that other attempts than `own` met too, such as the address's."""
    others = {check.key for each in signin.attempts if each not in own for check in each.checks}
    return [check for check in checks if check.key not in others]


def _is_same_account(signin: SignIn, attempt: LoginAttempt, call: LoginAttempt) -> bool:
    return attempt.name == call.name or names.is_own(call.user, attempt.name, signin.owns)


def _is_verification(signin: SignIn, name: str) -> bool:
    """Whether this call is the re-authentication that a verification guard has paid for."""
    user, request = signin.verifying, signin.request
    # Basic auth calls authenticate() too, and its failure is no wrong answer to the view's form.
    header = request.META.get("HTTP_AUTHORIZATION", "") if request else ""
    is_basic = header.strip().lower().startswith("basic")
    if user is None or signin.calls or signin.attempts or is_basic:
        return False
    return names.is_own(user, name, signin.owns)
