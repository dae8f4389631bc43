"""A private nginx in front of a Site."""

from tests.support.programs import require
from tests.support.servers import Server

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen {address};
        location / {{
            {directives}
        }}
    }}
}}
"""
# Both are as in docs/proxies.md, with the few lines of uwsgi_params that Django needs.
BY_HTTP = """
proxy_pass http://{upstream};
proxy_set_header Host $http_host;
proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
"""
BY_UWSGI = """
uwsgi_pass {upstream};
uwsgi_param REQUEST_METHOD $request_method;
uwsgi_param PATH_INFO $document_uri;
uwsgi_param SERVER_PROTOCOL $server_protocol;
uwsgi_param REMOTE_ADDR $remote_addr;
"""


class Nginx(Server):
    """Proxies `url` to a Site's port or socket. `directives` go into the location block."""

    def __init__(self, site, *directives):
        super().__init__()
        passing = BY_UWSGI if site.server == "uwsgi" else BY_HTTP
        self.directives = [passing.format(upstream=site.address), *directives]
        self.url = f"http://{self.host}:{self.port}"

    def prepare(self):
        config = CONFIG.format(
            address=f"{self.host}:{self.port}",
            directives="\n".join(self.directives),
        )
        (self.folder / "nginx.conf").write_text(config)

    def command(self):
        return [require("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
