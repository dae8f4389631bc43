"""One limit of 100, on /hundred/sync/ and /hundred/async/."""

from django.urls import include, path

from django_ratelimit_guard import Limit
from tests.stores.helpers import both_views

urlpatterns = [path("hundred/", include(both_views(Limit("100/3650d", name="hundred"))))]
