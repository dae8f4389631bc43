"""Rate limits and login protection for Django. Safe to import in settings.py."""

from .clients.address import client_ip
from .core.decisions import Decision
from .core.exceptions import RateLimitExceeded
from .decorators import ratelimit
from .login.challenge import ChallengeProvider
from .login.decorators import guard_login, guard_password_reset, guard_verification, guard_verification
from .operations import unlock
from .serving.concurrency import Concurrency
from .serving.limits import Limit
from .serving.state import get_decision

__all__ = [
    "ChallengeProvider",
    "Concurrency",
    "Decision",
    "Limit",
    "RateLimitExceeded",
    "client_ip",
    "get_decision",
    "guard_login",
    "guard_password_reset",
    "guard_verification",
    "guard_verification",
    "ratelimit",
    "unlock",
]
