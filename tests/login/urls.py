"""Every kind of login door. Those under rule/ are guarded by RULES, those under bare/ not."""

import json

from django.contrib import admin, auth
from django.contrib.auth.views import LoginView, PasswordResetView
from django.http import HttpResponse, JsonResponse
from django.urls import include, path
from django.views.decorators.csrf import csrf_exempt
from rest_framework.authentication import BasicAuthentication
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView

from django_ratelimit_guard import client_ip, guard_login, guard_password_reset


def credentials(data):
    return {name: data.get(name) for name in ("username", "password")}


def form_login(request):
    if user := auth.authenticate(request, **credentials(request.POST)):
        auth.login(request, user)
    return HttpResponse(status=302 if user else 200)


async def async_login(request):
    if user := await auth.aauthenticate(request, **credentials(request.POST)):
        await auth.alogin(request, user)
    return HttpResponse(status=302 if user else 200)


@csrf_exempt
def json_token(request):
    try:
        given = credentials(json.loads(request.body))
        user = auth.authenticate(request, **given)
    except (ValueError, AttributeError, RecursionError):
        return HttpResponse(status=422)
    return HttpResponse(status=201 if user else 401)


class DrfToken(APIView):
    authentication_classes = []

    def post(self, request):
        if not hasattr(request.data, "get"):
            return Response(status=422)
        user = auth.authenticate(request, **credentials(request.data))
        return Response(status=201 if user else 401)


class Basic(APIView):
    authentication_classes = [BasicAuthentication]
    permission_classes = [IsAuthenticated]

    def get(self, request):
        return Response()

    post = get


def batch(request):
    for guess in request.POST.getlist("guess"):
        auth.authenticate(request, username=request.POST["username"], password=guess)
    return HttpResponse()


async def async_batch(request):
    for guess in request.POST.getlist("guess"):
        await auth.aauthenticate(request, username=request.POST["username"], password=guess)
    return HttpResponse()


async def async_reset(request):
    return HttpResponse(status=302)


stock_login = LoginView.as_view(template_name="django_ratelimit_guard/login.html")
guard_token = guard_login(succeeded=lambda request, response: response.status_code == 201)

urlpatterns = [
    path("admin/", admin.site.urls),
    path("accounts/", include("django_ratelimit_guard.auth_urls")),
    path("address/", lambda request: JsonResponse(client_ip(request), safe=False)),
    path("sync/", guard_login(form_login)),
    path("async/", guard_login()(async_login)),
    path("json/", guard_token(json_token)),
    path("drf/", guard_token(DrfToken.as_view())),
    path("basic/", guard_login(Basic.as_view())),
    path("batch/", guard_login(batch)),
    path("async-batch/", guard_login(async_batch)),
    path("reset/", guard_password_reset(PasswordResetView.as_view())),
    path("async-reset/", guard_password_reset()(async_reset)),
    path("rule/sync/", stock_login),
    path("rule/async/", async_login),
    path("rule/twice/", guard_login(stock_login)),
    path("rule-reset/", PasswordResetView.as_view()),
    path("bare/sync/", stock_login),
    path("bare/async/", async_login),
    path("bare/json/", json_token),
    path("bare/basic/", Basic.as_view()),
    path("bare/batch/", batch),
    path("bare/async-batch/", async_batch),
]
