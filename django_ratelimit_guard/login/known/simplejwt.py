"""djangorestframework-simplejwt."""

from django.contrib.auth import get_user_model

from ..guards import Login
from ..table import Row
from .drf import gave_token


def rows() -> list[Row]:
    login = Login(fields=[str(get_user_model().USERNAME_FIELD)], succeeded=gave_token)
    views = "TokenObtainPairView", "TokenObtainSlidingView"
    return [Row(f"rest_framework_simplejwt.views.{view}", login) for view in views]


PACKAGES = {"rest_framework_simplejwt": rows}
