"""A connection ends for the guest as it would without Cloche: cleanly, or visibly cut."""

import os
import signal
import socket
import socketserver
import struct
from contextlib import ExitStack
from fcntl import ioctl
from termios import TIOCOUTQ

import pytest
from harness import children_of, output_of, wait_until

PLAIN, TLS = 7001, 7002
ALLOW = f"--allow=api.test:{PLAIN}-{TLS}"
SECRET = f"--secret=KEY@api.test:{TLS}"
LARGE = 3_000_000  # more than all the queues on the way hold
HEADS = {
    "unframed": b"HTTP/1.1 200 OK\r\n\r\n",
    "chunked": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n",
}

# fetch() gives how many bytes of the body came, and how the socket and TLS ended.
CLIENT = f"""
import socket, ssl, time
context = ssl.create_default_context()
context.load_verify_locations("authority.pem")
context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF

def ask(port, path, is_http=True):
    s = socket.create_connection(("api.test", port), 60)
    raw = s.dup()
    if port == {TLS}:
        s = context.wrap_socket(s, server_hostname="api.test", suppress_ragged_eofs=False)
    s.sendall(f"GET /{{path}} {{'HTTP/1.1' * is_http}}\\r\\nHost: api.test\\r\\n\\r\\n".encode())
    return s, raw

def drain(s, raw):
    count, end = 0, "clean"
    try:
        while data := s.recv(65536):
            count += data.count(b"z")
    except ConnectionResetError:
        end = "reset"
    except ssl.SSLError:  # Python reports a reset beneath TLS as an end without close_notify
        closed = raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)[0] == 7
        end = "reset" if closed else "ragged"
    return count, end

def fetch(*args, pause=0):
    sockets = ask(*args)
    time.sleep(pause)
    return drain(*sockets)
"""


class Ender(socketserver.StreamRequestHandler):
    """/FRAMING/SIZE/END sends that many bytes of a body, and ends in that way."""

    def handle(self):
        lines = list(iter(self.rfile.readline, b"\r\n"))
        framing, size, end = lines[0].split()[1].decode().split("/")[1:]
        self.request.sendall(HEADS[framing] + b"z" * int(size))
        if end == "reset":
            wait_until(lambda: ioctl(self.request, TIOCOUTQ, bytes(4)) == bytes(4), "the bytes")
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.request.detach())
        elif end == "never":
            self.rfile.read(1)
        elif end == "clean" and self.server.tls:
            self.request.unwrap()


@pytest.fixture(autouse=True)
def enders(world, monkeypatch):
    monkeypatch.setenv("KEY", "key-" + os.urandom(12).hex())
    with ExitStack() as stack:
        stack.enter_context(world.serving(PLAIN, Ender))
        stack.enter_context(world.serving(TLS, Ender, tls=world.tls))
        yield


def printed(cloche, world, source, *flags):
    result = world.host(cloche).python(CLIENT + source, ALLOW, "--in", world.authority, *flags)
    return output_of(result).splitlines()


@pytest.mark.contract
@pytest.mark.parametrize("flags", [[], [SECRET]], ids=["passed on", "TLS ended"])
def test_end_is_the_servers_own_and_follows_all_the_data(cloche, world, flags):
    ways = [(TLS, True)] if flags else [(PLAIN, False), (PLAIN, True), (TLS, True)]
    cases = [
        (port, is_http, size, end)
        for port, is_http in ways
        for size in (0, 10, LARGE)
        for end in ("clean", "reset", "ragged")
        if port == TLS or end != "ragged"
    ]
    source = f"""
for port, is_http, size, end in {cases}:
    print(port, is_http, *fetch(port, f"unframed/{{size}}/{{end}}", is_http, pause=min(size, 0.1)))
"""
    assert printed(cloche, world, source, *flags) == [" ".join(map(str, case)) for case in cases]


def test_cut_body_is_not_completed(cloche, world):
    urls = [f"http://api.test:{PLAIN}", f"https://api.test:{TLS}"]
    paths = ["chunked/10/clean", "chunked/10/reset", "unframed/10/reset", "unframed/10/clean"]
    script = "; ".join(f"curl -s {url}/{path}; echo $?" for url in urls for path in paths)
    out = output_of(world.host(cloche).sh(script, ALLOW, SECRET))
    assert out.split() == ["z" * 10 + status for status in ("18", "56", "56", "0")] * 2


@pytest.mark.parametrize(
    ("port", "flags"), [(PLAIN, []), (TLS, [SECRET])], ids=["passed on", "TLS ended"]
)
def test_cap_on_bytes_is_a_reset(cloche, world, port, flags):
    source = f"for size in 10, {LARGE}: print(fetch({port}, f'unframed/{{size}}/clean')[1])"
    assert printed(cloche, world, source, "--max-transfer=1M", *flags) == ["clean", "reset"]


def test_seal_is_a_reset(cloche, world):
    source = f"""
import urllib.request
print(*fetch({PLAIN}, "unframed/10/clean"))
early = ask({PLAIN}, "unframed/10/never")
early[0].recv(1)
urllib.request.urlopen("http://other.test").read()
print(drain(*early)[1])"""
    flags = ["--allow=other.test", "--private-host=other.test"]
    assert printed(cloche, world, source, *flags) == ["10 clean", "reset"]


def test_death_of_the_proxy_is_a_reset(cloche, world):
    source = f"""
held = [ask(port, "unframed/10/never") for port in ({PLAIN}, {TLS})]
for s, _ in held:
    s.recv(1)
print("open", flush=True)
print(*(drain(*sockets)[1] for sockets in held))"""
    flags = [ALLOW, SECRET, "--in", world.authority]
    with world.host(cloche).start(*flags, "--", "python3", "-c", CLIENT + source) as client:
        assert client.stdout.readline() == b"open\n"
        (keeper,) = children_of(client.pid, "cloche-keeper")
        (proxy,) = children_of(keeper, "cloche-proxy")
        os.kill(proxy, signal.SIGKILL)
        assert client.communicate()[0] == b"reset reset\n"


def test_connection_that_a_pause_drops_is_reset(gvisor, serve, world):
    service = serve(world.host(gvisor), inside=world.inside)
    sandbox = service.output("create", ALLOW)
    reader = f"curl -sN http://api.test:{PLAIN}/unframed/10/never -o body; echo $? >status"
    service.output("exec", sandbox, "bash", "-c", f"({reader}) &>/dev/null & {until('body')}")
    service.output("pause", sandbox)
    service.output("resume", sandbox)
    assert service.output("exec", sandbox, "bash", "-c", f"{until('status')}; cat status") == "56"


def until(file):
    return f"until [ -s {file} ]; do sleep 0.05; done"
