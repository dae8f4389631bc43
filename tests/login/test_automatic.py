"""AUTO_GUARD on Django's own views, and how it gets on with RULES and with decorators."""

from dataclasses import dataclass

import pytest
from django import forms
from django.contrib import admin, auth
from django.contrib.auth import views
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import User
from django.http import HttpResponse, HttpResponseRedirect
from django.urls import include, path

from django_ratelimit_guard import guard_login, guard_password_reset, guard_verification, ratelimit
from tests.login.browsers import Browser, address
from tests.login.hashers import RIGHT, WRONG

pytestmark = pytest.mark.usefixtures("clock")

FIVE = [200] * 5 + [429]
ADMIN = "/admin/login/"


class Login(views.LoginView):
    template_name = "django_ratelimit_guard/login.html"


@pytest.fixture(autouse=True)
def automatic(checks, configure, serve):
    configure(AUTO_GUARD=True, RULES={})
    serve(
        path("async-in/", Login.as_view()),
        path("admin/", admin.site.urls),
        path("stock/", include("django.contrib.auth.urls")),
        alone=True,
    )


def never(request):
    return False


@pytest.mark.parametrize("door", [ADMIN, "/async-in/"])
def test_a_login_is_guarded_with_no_change_to_the_urls(door, checks):
    owner = Browser(door=door)
    assert owner.log_in().status_code == 302
    assert Browser(door=door).guess(times=6) == FIVE
    assert owner.log_in().status_code == 302
    assert checks() == 7


def test_it_is_off_by_default(configure):
    configure(AUTO_GUARD=False)
    assert Browser(door=ADMIN).guess(times=6) == [200] * 6


def test_general_limits_apply_as_well(configure):
    configure(RULES={"admin:login": "7/h"})
    assert Browser(door=ADMIN).guess(times=6) == FIVE
    assert Browser(door=ADMIN).guess("bob", times=2) == [200, 429]


@pytest.mark.parametrize("pattern", ["admin:login", ADMIN, "/admin/*", "*"])
def test_a_guard_in_rules_replaces_the_automatic_one(configure, pattern):
    configure(RULES={pattern: guard_login(when=never)})
    assert Browser(door=ADMIN).guess(times=6) == [200] * 6


def test_a_decorator_replaces_the_automatic_guard(serve):
    serve(path("in/", guard_login(when=never)(Login.as_view())))
    assert Browser(door="/in/").guess(times=6) == [200] * 6


@pytest.mark.parametrize(
    "rules",
    [
        {"*": guard_verification(when=never)},
        {"*": None},
        {ADMIN: None},
        {"admin:login": ratelimit("99/m"), "*": guard_login(when=never)},  # Which is never reached.
    ],
)
def test_no_other_entry_takes_the_guard_away(configure, rules):
    configure(RULES=rules)
    assert Browser(door=ADMIN).guess(times=6) == FIVE


def test_none_under_the_urls_name_turns_it_off(configure):
    configure(RULES={"admin:login": None})
    assert Browser(door=ADMIN).guess(times=6) == [200] * 6


def test_allowed_addresses_are_not_counted(configure):
    configure(ALLOW=[address(1)])
    assert Browser(address(1), ADMIN).guess(times=6) == [200] * 6


def test_a_right_password_that_the_admin_turns_away_is_no_failure():
    User.objects.create_user("bob", password=RIGHT)
    assert {Browser(door=ADMIN).log_in("bob").status_code for _ in range(6)} == {200}


@pytest.mark.parametrize("decorate", [lambda view: view, guard_login(on_error="deny")])
def test_a_right_password_is_no_failure_when_a_second_step_follows(serve, decorate):
    class FirstStep(Login):
        def form_valid(self, form):
            return HttpResponseRedirect("/second/")

        def form_invalid(self, form):
            return HttpResponseRedirect("/again/")

    serve(path("in/", decorate(FirstStep.as_view())))
    assert {Browser(door="/in/").log_in().url for _ in range(6)} == {"/second/"}
    assert Browser(door="/in/").guess(times=6) == [302] * 5 + [429]


def test_a_right_password_is_no_failure_when_the_second_step_is_shown_at_once(serve):
    class FirstStep(Login):
        def form_valid(self, form):
            return HttpResponse("Enter your code")

    serve(path("in/", FirstStep.as_view()))
    assert {Browser(door="/in/").log_in().status_code for _ in range(6)} == {200}


def test_a_right_password_that_the_sites_form_turns_away_is_no_failure(serve):
    class Unverified(AuthenticationForm):
        def confirm_login_allowed(self, user):
            raise forms.ValidationError("Verify your email first")

    serve(path("in/", Login.as_view(form_class=Unverified)))
    assert {Browser(door="/in/").log_in().status_code for _ in range(6)} == {200}
    assert Browser(door="/in/").guess(times=6) == FIVE


class CodeInTheView(Login):
    def form_valid(self, form):
        form.add_error(None, "Wrong code")
        return self.form_invalid(form)


class CodeInTheForm(Login):
    class form_class(AuthenticationForm):
        def clean(self):
            super().clean()
            raise forms.ValidationError("Wrong code")

    def form_invalid(self, form):
        return HttpResponse("{}", "application/json")


@pytest.mark.parametrize("has_backend", [False, True])
@pytest.mark.parametrize(
    ("view", "code"),
    [
        (CodeInTheView.as_view(), {"code": "1"}),
        (guard_login(CodeInTheView.as_view()), {"code": "1"}),
        (CodeInTheForm.as_view(), {"code": "1"}),
        (CodeInTheForm.as_view(), {}),  # As when the code is typed after the password.
    ],
)
def test_a_subclass_that_rejects_a_code_counts_it(request, serve, view, code, has_backend):
    if has_backend:
        request.getfixturevalue("backend")
    serve(path("in/", view))
    form = {"username": "alice", "password": RIGHT, **code}
    assert [Browser().post("/in/", form).status_code for _ in range(6)] == FIVE


def test_a_subclass_is_counted_by_the_input_that_its_form_has(serve):
    class ByEmail(forms.Form):
        email = forms.EmailField()

        def __init__(self, request=None, **options):
            super().__init__(**options)

        def clean(self):
            raise forms.ValidationError("Wrong")

    serve(path("in/", Login.as_view(form_class=ByEmail)))
    posts = [{"email": "a@example.com", "username": decoy} for decoy in "abcdef"]
    assert [Browser().post("/in/", form).status_code for form in posts] == FIVE
    assert Browser().post("/in/", {"email": "b@example.com"}).status_code == 200


@pytest.mark.parametrize("url", ["/admin/password_change/", "/stock/password_change/"])
def test_a_password_change_is_guarded(alice, url):
    browser = Browser()
    browser.client.force_login(alice)
    form = {"old_password": WRONG, "new_password1": "new", "new_password2": "new"}
    assert [browser.post(url, form).status_code for _ in range(6)] == FIVE


def test_a_reset_is_limited_per_address_and_per_mail(mailoutbox):
    form = {"email": "alice@example.com"}
    answers = [Browser().post("/stock/password_reset/", form).status_code for _ in range(11)]
    assert (answers, len(mailoutbox)) == ([302] * 10 + [429], 3)


def test_guard_password_reset_replaces_the_automatic_guard(configure):
    configure(RULES={"password_reset": guard_password_reset})
    form = {"email": "alice@example.com"}
    answers = [Browser().post("/stock/password_reset/", form).status_code for _ in range(4)]
    assert answers == [302] * 3 + [429]


def test_djangos_own_classes_are_left_as_they_are(rf, mailoutbox):
    form = {"email": "alice@example.com"}
    Browser().post("/stock/password_reset/", form)
    for _ in range(4):
        request = rf.post("/", form)
        request._dont_enforce_csrf_checks = True
        views.PasswordResetView.as_view()(request)
    assert len(mailoutbox) == 5


@pytest.mark.parametrize("by", ["backend", "automatic"])
def test_a_browser_becomes_known_at_the_last_step_of_a_login(request, serve, configure, by):
    def first_step(request):
        request.session["pending"] = auth.authenticate(request, **request.POST.dict()).pk
        return HttpResponseRedirect("/second/")

    def second_step(request):
        auth.login(request, User.objects.get(pk=request.session["pending"]))
        return HttpResponseRedirect("/")

    if by == "backend":
        configure(AUTO_GUARD=False)
        request.getfixturevalue("backend")
    serve(path("first/", first_step), path("second/", second_step))
    halfway, owner = Browser(door="/first/"), Browser(door="/first/")
    halfway.log_in()
    owner.post(owner.log_in().url, {})
    configure(LOGIN_LIMITS={"account": "2/h"})
    Browser(address(1), ADMIN).guess(times=2)
    halfway.door = owner.door = ADMIN
    assert (halfway.log_in().status_code, owner.log_in().status_code) == (429, 302)


def test_a_view_whose_init_takes_no_arguments_is_still_guarded(serve, caplog):
    class Plain(Login):
        def __init__(self):
            super().__init__()

    serve(path("in/", Plain.as_view()))
    assert Browser(door="/in/").guess(times=6) == FIVE
    assert "Pass **kwargs on" in caplog.text


def test_a_view_may_be_any_callable(serve):
    @dataclass  # Which makes it unhashable.
    class Unhashable:
        def __call__(self, request):
            return HttpResponseRedirect("/")

    class WithActions:
        actions = ["export"]
        __call__ = Unhashable.__call__

    serve(path("a/", Unhashable()), path("b/", WithActions()), alone=True)
    assert [Browser().post(url, {}).status_code for url in ("/a/", "/b/")] == [302, 302]


def test_a_form_that_takes_either_name_counts_both(serve):
    class Either(AuthenticationForm):
        username, email = forms.CharField(required=False), forms.EmailField(required=False)

        def clean(self):
            raise self.get_invalid_login_error()

    serve(path("in/", Login.as_view(form_class=Either)))
    data = {"email": "alice@example.com", "password": WRONG}
    seen = [Browser(address(number)).post("/in/", data).status_code for number in range(31)]
    assert seen == [200] * 30 + [429]
