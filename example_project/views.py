from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from django_otp.decorators import otp_required

from django_ratelimit_guard import Limit, get_decision, ratelimit

# A client can invent keys, so the "*" rule in settings.py also limits each address.
PING = Limit("3/m", key="header:X-Client-Key", name="ping")


def home(request: HttpRequest) -> HttpResponse:
    on_redis = settings.RATELIMIT_GUARD.get("STORE") == "redis"
    return render(request, "home.html", {"on_redis": on_redis})


@otp_required
def vault(request: HttpRequest) -> HttpResponse:
    return render(request, "vault.html")


@never_cache
@ratelimit(PING)
def ping(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"message": "pong", "remaining": get_decision(request).remaining})


@never_cache
@require_safe
def status(request: HttpRequest) -> HttpResponse:
    """Report on a key's /ping quota, or the caller's own, without using any."""
    who = request.GET.get("key", "").strip() or request
    return JsonResponse(PING.peek(who).as_dict())


def health(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"status": "ok"})
