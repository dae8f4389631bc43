import os

from django.http import HttpResponse
from django.urls import path

from django_ratelimit_guard import get_decision, ratelimit


@ratelimit("50/1000d", name="api", block=False)
def who_answers(request):
    return HttpResponse(str(os.getpid()), status=200 if get_decision(request) else 429)


urlpatterns = [path("x/", who_answers)]
