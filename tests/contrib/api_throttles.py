"""Named by DEFAULT_THROTTLE_CLASSES, so it is imported while DRF's APIView is being defined."""

from django_ratelimit_guard.contrib.drf import throttle

PerView = throttle("5/h", key="user", methods="GET")
