"""Guarding a sign-in: logins, known devices and password resets."""
