"""What a browser does to sign in to the console and to call its routes, without the browser."""

import http.client
import json
import socket
import ssl
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from harness import PATIENCE


def console_link(cloche, *flags, **options):
    """A new one-time link. Notices on standard error, as of a build without the page, may come."""
    done = cloche.command("console", *flags, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Site:
    """An origin, which is reached on loopback whatever its name."""

    origin: str
    authority: str | None = None  # the file of the certificate to trust
    port: int | None = None  # where to connect, if that is not the origin's
    headers: dict = field(default_factory=dict)

    @contextmanager
    def open(self, method, path, body=None, **headers):
        """Yields the response as it begins. A header that is None is left out."""
        url = urlsplit(self.origin)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        sent = {"Host": url.netloc, "Content-Type": "application/json"} | self.headers | named
        with closing(http.client.HTTPConnection(url.netloc)) as connection:
            connection.sock = socket.create_connection(
                ("127.0.0.1", self.port or url.port), PATIENCE
            )
            if self.authority:
                trust = ssl.create_default_context(cafile=self.authority)
                connection.sock = trust.wrap_socket(connection.sock, server_hostname=url.hostname)
            data = None if body is None else json.dumps(body)
            connection.request(method, path, data, {k: v for k, v in sent.items() if v is not None})
            with connection.getresponse() as response:
                yield response

    def request(self, method, path, body=None, **headers):
        with self.open(method, path, body, **headers) as response:
            return Answer(response.status, response.headers, response.read())

    def status(self, method, path, body=None, **headers):
        return self.request(method, path, body, **headers).status


def redeem(link, **where):
    """The console's site, and its answer to the link."""
    origin, token = link.split("/#sign-in=")
    site = Site(origin, headers={"Origin": origin, "Sec-Fetch-Site": "same-origin"}, **where)
    return site, site.request("POST", "/console/session", {"token": token})


def sign_in(link, **where):
    """The console's site, whose requests now have the session's cookie and proof."""
    site, answer = redeem(link, **where)
    assert answer.status == 201, answer.body
    site.headers["Cookie"] = answer.headers["Set-Cookie"].split(";")[0]
    site.headers["X-Cloche-Console"] = answer.json["proof"]
    return site
