from dj_rest_auth.mfa.views import MFALoginView
from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.urls import include, path
from django_otp import views as otp_views
from django_otp.admin import OTPAdminSite
from django_otp.forms import OTPAuthenticationForm
from rest_framework.authtoken.views import obtain_auth_token
from rest_framework_simplejwt.views import TokenObtainPairView, TokenObtainSlidingView
from two_factor.urls import urlpatterns as two_factor_urls

urlpatterns = [
    path("admin/", admin.site.urls),
    path("accounts/", include("django.contrib.auth.urls")),
    path("drf/token/", obtain_auth_token),
    path("jwt/pair/", TokenObtainPairView.as_view()),
    path("jwt/sliding/", TokenObtainSlidingView.as_view()),
    path("rest-auth/", include("dj_rest_auth.urls")),
    path("rest-auth/", include("dj_rest_auth.mfa.urls")),
    path("rest-auth/mfa/login/", MFALoginView.as_view()),
    path("djoser/", include("djoser.urls")),
    path("djoser/", include(("djoser.urls.authtoken", "djoser"))),
    path("otp/login/", otp_views.LoginView.as_view()),
    path("otp/form/", LoginView.as_view(authentication_form=OTPAuthenticationForm)),
    path("otp/admin/", OTPAdminSite().urls),
    path("two-factor/", include(two_factor_urls)),
    path("o/", include("oauth2_provider.urls")),
]
