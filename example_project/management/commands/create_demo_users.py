from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand
from django.utils.crypto import get_random_string
from django_otp.plugins.otp_email.models import EmailDevice


class Command(BaseCommand):
    help = "Create the demo's users, or give them new passwords, and print how to log in."

    def handle(self, *args: Any, **options: Any) -> None:
        for username, is_admin in [("admin", True), ("alice", False)]:
            password = get_random_string(12)
            user, _ = User.objects.get_or_create(username=username)
            user.email = f"{username}@example.com"
            user.is_staff = user.is_superuser = is_admin
            user.set_password(password)
            user.save()
            EmailDevice.objects.get_or_create(user=user, name="Email")
            self.stdout.write(f"Username: {username}  Password: {password}")
