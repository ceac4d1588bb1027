"""The proxy's handling of HTTP, and of the host's own proxy. None of this depends on the tier."""

import json
import socket
import socketserver
import threading
from base64 import b64encode
from contextlib import suppress

import pytest
from harness import output_of, policy_file
from world import PUBLIC

# Sends each request on a connection of its own, in the pieces given, and prints all the answers.
RAW = """
import json, socket, sys, time
answers = []
for pieces in json.load(sys.stdin):
    with socket.create_connection(("api.test", int(sys.argv[1]))) as s:
        try:
            for piece in pieces:
                s.sendall(piece.encode("latin-1"))
                time.sleep(0.1 * (len(pieces) > 1))
            s.shutdown(socket.SHUT_WR)
            answers.append(s.makefile("rb").read().decode("latin-1"))
        except OSError:
            answers.append("")
print(json.dumps(answers))
"""
HOST = "Host: api.test\r\n"
SECOND = f"GET /admin HTTP/1.1\r\n{HOST}\r\n"
RULES = {"allow": [{"host": "api.test", "methods": ["GET", "POST"], "paths": ["/v1/"]}]}


@pytest.fixture
def host(container, world):
    return world.host(container)


def raw(host, requests, *flags, port=80):
    pieces = [[request] if isinstance(request, str) else request for request in requests]
    result = host.json(
        *flags, "--", "python3", "-c", RAW, str(port), input=json.dumps(pieces).encode()
    )
    return json.loads(output_of(result))


def statuses(answer):
    return [int(part[:3]) for part in answer.split("HTTP/1.1 ")[1:]]


def test_paths_that_servers_read_differently_are_refused(host, world):
    paths = [
        "/v1/../admin",
        "/v1/%2e%2e/admin",
        "/v1/..%2fadmin",
        "/v1/..;/admin",
        "/v1/..\\admin",
        "/v1%2f../admin",
        "//v1/",
        "/v1/%252e%252e/admin",
        "/V1/",
        "http://api.test/admin",
        "http://other.test/v1/",
        "http://api.test@other.test/v1/",
    ]
    fine = ["/v1/a.b/c%20d?next=../%2f", "http://api.test/v1/whole"]
    answers = raw(
        host, [f"GET {path} HTTP/1.1\r\n{HOST}\r\n" for path in paths + fine], policy_file(**RULES)
    )
    assert [statuses(answer) for answer in answers] == [[403]] * len(paths) + [[200]] * 2
    assert [request.path for request in world.requests] == [fine[0], "/v1/whole"]


def test_ambiguous_heads_are_refused(host, world):
    headers = [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Content-Length: 5\r\nContent-Length: 50",
        "Content-Length: +5",
        "Content-Length: 5 0",
        "Content-Length : 5",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: identity",
        "Host: other.test",
        "X: a\0b",
        "X: a\rHost: other.test",
        "X-HTTP-Method-Override: DELETE",
        "X-Original-URL: /admin",
        "X: " + "a" * 70000,
        "\r\n".join(["X: a"] * 300),
    ]
    requests = [
        f"POST /v1/ HTTP/1.1\r\n{HOST}{header}\r\n\r\n0\r\n\r\n{SECOND}" for header in headers
    ]
    requests += [
        "GET /v1/ HTTP/1.1\r\n\r\n",
        f"CONNECT api.test:80 HTTP/1.1\r\n{HOST}\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ]
    control = f"POST /v1/ HTTP/1.1\r\n{HOST}Transfer-Encoding: chunked\r\n\r\n"
    control += "2;x=y\r\nhi\r\n0\r\nT: 1\r\n\r\n"
    answers = raw(host, [*requests, control], policy_file(**RULES))
    assert [statuses(answer) for answer in answers] == [[403]] * len(requests) + [[200]]
    assert [(request.path, request.body) for request in world.requests] == [("/v1/", b"hi")]


def test_host_header_is_parsed_strictly(host, world):
    bad = [
        "api.test.evil",
        "api.test@other.test",
        "[api.test]",
        "api.test:81",
        "api.test other.test",
        "api.test..",
        "",
    ]
    good = ["API.Test", "api.test.", "api.test:80"]
    answers = raw(
        host, [f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n" for name in bad + good], "--allow=api.test"
    )
    assert [statuses(answer) for answer in answers] == [[403]] * len(bad) + [[200]] * len(good)
    assert [request.headers["Host"] for request in world.requests] == good


def test_every_request_of_a_pipeline_is_decided(host, world):
    first = f"GET /v1/a HTTP/1.1\r\n{HOST}Upgrade: h2c\r\nConnection: Upgrade, Host\r\n\r\n"
    (answer,) = raw(host, [first * 2 + SECOND + first], policy_file(**RULES))
    assert (statuses(answer), world.seen()) == ([200, 200, 403], [("GET", "api.test", "/v1/a")] * 2)
    assert (world.requests[0].headers["Upgrade"], world.requests[0].headers["Connection"]) == (
        None,
        "keep-alive",
    )


def test_disguised_http_does_not_get_past_the_host_check(host, world):
    rest = "Host: other.test\r\n\r\n"
    requests = [
        f"\r\nGET / HTTP/1.1\r\n{rest}",
        f"GET\t/\tHTTP/1.1\r\n{rest}",
        ["G", f"ET / HTTP/1.1\r\n{rest}"],
        ["GET /", f"fine HTTP/1.1\r\n{HOST}\r\n"],
    ]
    raw(host, requests, "--allow=api.test:8080", port=8080)
    assert world.seen() == [("GET", "api.test", "/fine")]


def test_responses_of_every_shape(host, world):
    def canned(text, close=False):
        def answer(handler):
            handler.wfile.write(text.encode())
            handler.close_connection = close

        return answer

    world.routes = {
        "/chunked": canned(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n"
        ),
        "/unchanged": canned("HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n"),
        "/hints": canned("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nc"),
        "/until-close": canned("HTTP/1.0 200 OK\r\n\r\nd", close=True),
        "/broken": canned("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\ne"),
    }
    script = """curl -sI -o /dev/null http://api.test/ \
        --next -s -H 'Expect: 100-continue' -d body http://api.test/ \
        --next -s http://api.test/{chunked,unchanged,hints,until-close}
    curl -s -o /dev/null -w ' %{http_code}' http://api.test/broken"""
    assert output_of(host.sh(script, "--allow=api.test")) == "hello\nabcd 502"
    assert len(world.connections) == 2


def test_websocket_is_carried_once_the_server_agrees(host, world):
    def switch(handler):
        handler.wfile.write(
            b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
        )
        handler.wfile.write(handler.rfile.read(6).upper())
        handler.close_connection = True

    world.routes["/v1/socket"] = switch
    upgrade = f"HTTP/1.1\r\n{HOST}Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
    agreed, declined = raw(
        host,
        [f"GET /v1/socket {upgrade}frames", f"GET /v1/no {upgrade}{SECOND}"],
        policy_file(**RULES),
    )
    assert agreed.endswith("\r\n\r\nFRAMES")
    assert statuses(declined) == [200, 403]


class Upstream(socketserver.StreamRequestHandler):
    """A company's proxy, for which every name is PUBLIC."""

    def handle(self):
        lines = list(iter(self.rfile.readline, b"\r\n"))
        self.server.asked.append(b"".join(lines).decode())
        if not lines[0].startswith(b"CONNECT api.test:443 "):
            self.wfile.write(b"HTTP/1.1 418 Teapot\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection((PUBLIC, 443)) as far:
            self.wfile.write(b"HTTP/1.0 200 Connected\r\n\r\n")
            threading.Thread(target=self.pump, args=(far, self.request), daemon=True).start()
            self.pump(self.request, far)

    @staticmethod
    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


def test_hosts_own_proxy_is_used(host, world):
    del world.zone["api.test"]
    world.zone["lan.test"] = ["10.9.0.5"]
    url = "http://me:p%40ss@127.0.0.1:3128"
    env = {"HTTPS_PROXY": url, "http_proxy": url, "NO_PROXY": "localhost, .wild.test"}
    script = """for url in https://api.test http://api.test/x http://{a.wild,lan,other}.test; do
        curl -sk -o /dev/null -w '%{http_code} ' $url; done; curl -sk https://files.test; env"""
    with world.serving(3128, Upstream) as upstream:
        upstream.asked = []
        result = host.sh(
            script, *(f"--allow={name}.test" for name in ("api", "a.wild", "lan", "files")), env=env
        )
    assert output_of(result).startswith("200 418 200 403 403 ")
    assert [head.split("\r\n")[0] for head in upstream.asked] == [
        "CONNECT api.test:443 HTTP/1.1",
        "GET http://api.test/x HTTP/1.1",
        "CONNECT files.test:443 HTTP/1.1",
    ]
    assert all(
        f"Proxy-Authorization: Basic {b64encode(b'me:p@ss').decode()}\r\n" in head
        for head in upstream.asked
    )
    assert "with the status 418" in result["denied"][-1]["reason"]
    assert "p%40ss" not in json.dumps(result)


def test_proxy_that_cannot_be_used_is_never_bypassed(host, world):
    refused = host.sh(
        "true", "--allow=api.test", env={"HTTPS_PROXY": "socks5://me:hidden@127.0.0.1:1"}
    )
    assert "HTTPS_PROXY" in refused["error"] and "hidden" not in refused["error"]
    silent = host.sh(
        "curl -sk https://api.test", "--allow=api.test", env={"HTTPS_PROXY": "127.0.0.1:1"}
    )
    assert ("does not answer" in silent["denied"][0]["reason"], world.connections) == (True, [])
