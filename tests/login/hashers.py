"""A hasher that notes each real password check in a file, which processes can share."""

from django.conf import settings
from django.contrib.auth.hashers import MD5PasswordHasher

RIGHT, WRONG = "the right password", "a wrong password"


class CountingHasher(MD5PasswordHasher):
    def verify(self, password, encoded):
        with open(settings.PASSWORD_CHECKS, "ab") as tally:
            tally.write(b".")
        return super().verify(password, encoded)
