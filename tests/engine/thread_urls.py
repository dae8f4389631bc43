"""A view that is always over its limit, and tells which threads its process has."""

import threading

from django.http import JsonResponse
from django.urls import path

from django_ratelimit_guard import ratelimit


@ratelimit("1/3650d", block=False)
def threads(request):
    return JsonResponse([thread.name for thread in threading.enumerate()], safe=False)


urlpatterns = [path("threads/", threads)]
