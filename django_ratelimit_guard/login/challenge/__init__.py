"""The challenge: once a budget of failures is spent, a new browser must pay for its tries."""

from .budgets import checks_for, discard_spent_solution, limits, site_status
from .pages import ServeFiles, render_solver, respond, serve
from .provider import ChallengeProvider, get_provider

__all__ = [
    "ChallengeProvider",
    "ServeFiles",
    "checks_for",
    "discard_spent_solution",
    "get_provider",
    "limits",
    "render_solver",
    "respond",
    "serve",
    "site_status",
]
