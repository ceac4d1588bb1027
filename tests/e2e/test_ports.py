"""What a preview link, which holds a sandbox's id, does and does not open."""

import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from e2b_code_interpreter import Sandbox
from harness import PATIENCE, wait_until

SERVERS = """
import http.server, socket, threading
class Six(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6
    def server_bind(self):
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        super().server_bind()
Four = http.server.ThreadingHTTPServer
for kind, address in [
    (Four, ("127.0.0.1", 8001)), (Six, ("::1", 8002)), (Six, ("::", 8003)), (Four, ("", 8000))
]:
    server = kind(address, http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever).start()
"""
SILENT = """
import socket
listener = socket.create_server(("", 8000), backlog=1000)
print("up", flush=True)
held = [listener.accept() for _ in range(1000)]
"""


def visit(service, sandbox, port, path="/", method="GET", body=None, **headers):
    host = sandbox.get_host(port)
    return service.request(method, path, body, Host=host, X_API_Key=None, **headers)[0]


def with_servers(service, **network):
    sandbox = Sandbox.create("base", network=network or None, **service.patient)
    sandbox.files.write("servers.py", SERVERS)
    sandbox.commands.run("python3 servers.py", background=True, timeout=0)
    token = {"E2B_Traffic_Access_Token": sandbox.traffic_access_token}
    wait_until(lambda: visit(service, sandbox, 8000, **token) == 200, "the servers")
    return sandbox


@pytest.mark.both_sdks
def test_contexts_need_more_than_the_id(service):
    sandbox = Sandbox.create(**service.patient)
    context = sandbox.create_code_context()
    sandbox.run_code("kept = 1", context=context)
    requests = [
        ("/contexts", "GET"),
        ("/contexts", "POST", {}),
        (f"/contexts/{context.id}/restart", "POST"),
        (f"/contexts/{context.id}", "DELETE"),
    ]
    for token in None, "0" * 48:
        statuses = [
            visit(service, sandbox, 49999, *each, E2B_Traffic_Access_Token=token)
            for each in requests
        ]
        assert statuses == [401] * 4

    token = {"E2B_Traffic_Access_Token": sandbox.traffic_access_token}
    assert visit(service, sandbox, 49999, "/execute", "POST", {"code": "1"}, **token) == 401
    again = Sandbox.connect(sandbox.sandbox_id)
    assert context.id in [each.id for each in again.list_code_contexts()]
    assert again.run_code("kept", context=context).text == "1"


@pytest.mark.contract
def test_loopback_servers_are_hidden_when_asked(service):
    usual, hiding = with_servers(service), with_servers(service, expose_localhost_ports=False)
    ports = range(8000, 8004)
    assert [visit(service, usual, port) for port in ports] == [200] * 4
    assert [visit(service, hiding, port) for port in ports] == [200, 502, 502, 200]
    hiding.pause()
    hiding.connect(**service.patient)
    assert [visit(service, hiding, port) for port in ports] == [200, 502, 502, 200]


@pytest.mark.quick
def test_server_can_make_ports_private_unless_asked(serve, container):
    service = serve(container)
    earlier = with_servers(service)
    assert visit(service, earlier, 8000) == 200

    service.stop()
    service.flags = ["--ports=private"]
    service.start()
    silent, public = with_servers(service), with_servers(service, allow_public_traffic=True)
    assert [visit(service, each, 8000) for each in (earlier, silent, public)] == [403, 403, 200]
    assert silent.get_info().network["allow_public_traffic"] is False

    service.stop()
    service.flags = []
    service.start()
    assert visit(service, silent, 8000) == 403


def to_silent_application(sandbox):
    sandbox.files.write("silent.py", SILENT)
    next(iter(sandbox.commands.run("python3 silent.py", background=True, timeout=0)))
    return f"GET / HTTP/1.1\r\nHost: {sandbox.get_host(8000)}\r\n\r\n"


def signed_upload_with_no_body(sandbox):
    url = urlsplit(sandbox.upload_url("never"))
    headers = f"Host: {url.netloc}\r\nContent-Type: application/octet-stream\r\nContent-Length: 9"
    return f"POST {url.path}?{url.query} HTTP/1.1\r\n{headers}\r\n\r\n"


@pytest.mark.parametrize("make_request", [to_silent_application, signed_upload_with_no_body])
def test_visitors_cannot_lock_the_owner_out(serve, container, make_request):
    service = serve(container)
    sandbox = Sandbox.create("base")
    request = make_request(sandbox).encode()

    with ExitStack() as stack:
        for _ in range(520):
            visitor = socket.create_connection(("127.0.0.1", service.port), PATIENCE)
            stack.enter_context(visitor).sendall(request)
        wait_until(lambda: any(e.get("status") == 429 for e in service.events()), "a refusal")
        assert service.output("exec", sandbox.sandbox_id, "echo", "in") == "in"
