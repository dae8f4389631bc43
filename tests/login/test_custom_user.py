"""A site whose users have a UUID and log in by email."""

from http.cookies import SimpleCookie

from tests.login.browsers import COOKIE, GUARDED_BACKEND, LOGIN, Browser
from tests.login.hashers import RIGHT, WRONG
from tests.support.traffic import fetch

CREATE = f"""
from tests.login.members.models import Member
member = Member(email="ann@example.com")
member.set_password({RIGHT!r})
member.save()
"""


def test_login_by_email(login_site, settings, checks, tmp_path):
    earlier = Browser()
    earlier.log_in()  # Its cookie names a user of the stock model.
    site = login_site(
        workers=1,
        AUTH_USER_MODEL="members.Member",
        AUTHENTICATION_BACKENDS=[GUARDED_BACKEND],
        INSTALLED_APPS=[*settings.INSTALLED_APPS, "tests.login.members"],
        DATABASES={"default": {**settings.DATABASES["default"], "NAME": f"{tmp_path}/db"}},
    )
    site.manage("shell", "-c", CREATE)

    def log_in(password, cookie=earlier.cookie):
        form = {"username": "ann@example.com", "password": password}
        return fetch(site.url + LOGIN, form=form, cookies={COOKIE: cookie})

    cookies = SimpleCookie("; ".join(log_in(RIGHT).headers.getlist("Set-Cookie")))
    assert [log_in(WRONG).status for _ in range(6)] == [200] * 5 + [429]
    assert checks() == 2 + 5
    assert log_in(RIGHT, cookies[COOKIE].value).status == 302
