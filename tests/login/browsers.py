from base64 import b64encode
from functools import partial

from asgiref.sync import async_to_sync
from django.test import AsyncClient, Client

from tests.login.hashers import RIGHT, WRONG

LOGIN = "/accounts/login/"
HOME_ADDRESS = "192.0.2.1"
COOKIE = "ratelimit_device"
GUARDED_BACKEND = "django_ratelimit_guard.auth.GuardedModelBackend"
STOCK_BACKEND = "django.contrib.auth.backends.ModelBackend"


def address(number):
    return f"198.51.{number // 250}.{number % 250 + 1}"


class Browser:
    """Keeps its cookies. A URL with "async" in it is served through ASGI."""

    def __init__(self, address=HOME_ADDRESS, door=LOGIN, cookie=None):
        self.address, self.door = address, door
        self.client = Client(REMOTE_ADDR=address)
        if cookie is not None:
            self.client.cookies[COOKIE] = cookie

    @property
    def cookie(self):
        return self.client.cookies[COOKIE].value

    def post(self, url, data, **options):
        if "async" not in url:
            return self.client.post(url, data, **options)
        client = AsyncClient()
        client.request = partial(client.request, client=[self.address, 0])
        client.cookies = self.client.cookies
        return async_to_sync(client.post)(url, data, **options)

    def log_in(self, name="alice", password=RIGHT, **options):
        return self.post(self.door, {"username": name, "password": password}, **options)

    def guess(self, name="alice", times=1):
        return [self.log_in(name, WRONG).status_code for _ in range(times)]

    def basic(self, password, url="/bare/basic/", method="GET"):
        token = b64encode(f"alice:{password}".encode()).decode()
        return self.client.generic(method, url, headers={"Authorization": f"Basic {token}"})
