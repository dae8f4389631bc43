"""Guarding a sign-in: logins, further secrets, known devices, the challenge and resets."""
