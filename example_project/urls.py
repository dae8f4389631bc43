from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.urls import include, path
from django_otp.views import LoginView

from example_project import views

ask_for_code = LoginView.as_view(template_name="registration/code.html")

# Nothing here names a guard: AUTO_GUARD finds the views that check a secret.
urlpatterns = [
    path("", views.home, name="home"),
    path("vault", views.vault, name="vault"),
    path("ping", views.ping, name="ping"),
    path("status", views.status, name="status"),
    path("health", views.health, name="health"),
    path("accounts/", include("django.contrib.auth.urls")),
    path("accounts/code/", login_required(ask_for_code), name="code"),
    path("admin/", admin.site.urls),
]
