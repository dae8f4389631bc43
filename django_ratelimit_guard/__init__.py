"""Rate limits and login protection for Django. Safe to import in settings.py."""

from .clients.address import client_ip
from .core.decisions import Decision
from .core.exceptions import RateLimitExceeded
from .decorators import ratelimit
from .login.challenge import ChallengeProvider
from .login.decorators import guard_login, guard_password_reset, guard_verification
from .operations import unlock
from .operations.banning import ban, lift
from .operations.overriding import override
from .serving.concurrency import Concurrency
from .serving.limits import Limit
from .serving.state import get_decision

__all__ = [
    "ChallengeProvider",
    "Concurrency",
    "Decision",
    "Limit",
    "RateLimitExceeded",
    "ban",
    "client_ip",
    "get_decision",
    "guard_login",
    "guard_password_reset",
    "guard_verification",
    "lift",
    "override",
    "ratelimit",
    "unlock",
]
