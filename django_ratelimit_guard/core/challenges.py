"""The names of the challenge's limits. A refusal by one of them asks for work, and is no block."""

ADDRESS_LIMIT = "challenge-address"
ACCOUNT_LIMIT = "challenge-account"
SITE_LIMIT = "challenge-site"
SOLUTION_LIMIT = "challenge-solution"  # It counts the tries that one solution has paid for.

CHALLENGE_LIMIT_NAMES = frozenset({ADDRESS_LIMIT, ACCOUNT_LIMIT, SITE_LIMIT, SOLUTION_LIMIT})
