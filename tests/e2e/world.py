"""A small internet in a network namespace of its own: a stub resolver, and mock servers that record
what they receive. The ranges in SET_UP lead to them, and no other leads anywhere."""

import ctypes
import ipaddress
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from email.message import Message
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

# Documentation ranges, which Cloche takes for public. OWN is on the host's interface.
PUBLIC, PUBLIC_2, PUBLIC_6, PRIVATE, OWN = (
    "203.0.113.10",
    "203.0.113.20",
    "2001:db8::10",
    "10.9.0.5",
    "198.51.100.1",
)
NAMES = ["api.test", "other.test", "a.wild.test", "files.test", "six.test"]
CLONE_NEWNET = 0x40000000
PROXY_VARIABLES = [f"{kind}_proxy" for kind in ("http", "https", "all", "no")]

SET_UP = f"""
ip link set lo up
ip route add local 203.0.113.0/24 dev lo
ip route add local 10.9.0.0/16 dev lo
ip route add local 2001:db8::/64 dev lo
ip address add {OWN}/32 dev lo
mount --bind resolv.conf /etc/resolv.conf
mount --bind hosts /etc/hosts
echo ready
exec cat
"""


@dataclass
class Request:
    address: str
    port: int
    method: str
    path: str
    headers: Message
    body: bytes


def plain_address(text):
    return text.removeprefix("::ffff:")


class Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        world, (query, sock) = self.server.world, self.request
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, kind = ".".join(labels).lower(), query[at + 2]
        world.queries.append((name, {1: "A", 28: "AAAA"}.get(kind)))
        known = world.zone.get(name)
        addresses = [
            ipaddress.ip_address(a).packed
            for a in (known(kind) if callable(known) else known or [])
        ]
        records = [
            struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(address)) + address
            for address in addresses
            if len(address) == (4 if kind == 1 else 16)
        ]
        head = query[:2] + struct.pack("!5H", 0x8180 if known else 0x8183, 1, len(records), 0, 0)
        sock.sendto(head + query[12 : at + 5] + b"".join(records), self.client_address)


class Web(SimpleHTTPRequestHandler):
    """Answers from `world.routes`, else from the folder `world.www`, else with "hello"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, request, client, server):
        super().__init__(request, client, server, directory=server.world.www)

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self):
        world = self.server.world
        address, port = self.connection.getsockname()[:2]
        self.body = self.read_body()
        world.requests.append(
            Request(plain_address(address), port, self.command, self.path, self.headers, self.body)
        )
        path = self.path.split("?")[0]
        if path in world.routes:
            world.routes[path](self)
        elif path.startswith("/www/"):
            self.path = self.path.removeprefix("/www")
            super().do_GET()
        else:
            self.reply(b"hello\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Echo(socketserver.BaseRequestHandler):
    """Greets first, as a database would, and then sends back what it gets."""

    def handle(self):
        received = bytearray()
        self.server.world.streams.append(received)
        self.request.sendall(b"welcome\n")
        while data := self.request.recv(65536):
            received += data
            with suppress(OSError):
                self.request.sendall(data)


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.world.datagrams.append(self.request[0])


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
    allow_reuse_address = daemon_threads = True
    block_on_close = False
    request_queue_size = 512
    tls = None

    def finish_request(self, request, client):
        address, port = request.getsockname()[:2]
        self.world.connections.append((plain_address(address), port))
        with (
            suppress(OSError, ValueError),
            self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream,
        ):
            super().finish_request(stream, client)


class DatagramServer(socketserver.UDPServer):
    address_family = socket.AF_INET6


class World:
    """HTTP on 80 and 8080, HTTPS on 443, an echo on 7000 and a sink for UDP on 7000."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.www = self.folder / "www"
        self.authority = self.folder / "authority.pem"
        self.stack = ExitStack()
        self.reset()

    def reset(self):
        self.zone = {name: [PUBLIC] for name in NAMES} | {
            "other.test": [PUBLIC_2],
            "six.test": [PUBLIC_6],
        }
        self.routes = {}
        self.queries, self.connections, self.requests = [], [], []
        self.streams, self.datagrams = [], []

    def __enter__(self):
        self.www.mkdir()
        for name, text in (
            ("resolv.conf", "nameserver 127.0.0.1\nsearch corp.test\n"),
            ("hosts", "127.0.0.1 localhost\n"),
        ):
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)
        self.holder = self.stack.enter_context(
            subprocess.Popen(
                ["unshare", "--net", "--mount", "sh", "-ec", SET_UP],
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        assert self.holder.stdout.readline() == b"ready\n"
        self.thread = self.stack.enter_context(ThreadPoolExecutor(1))
        self.thread.submit(self.enter).result()

        servers = [
            (53, Resolver, DatagramServer),
            (7000, Datagrams, DatagramServer),
            (80, Web),
            (8080, Web),
            (7000, Echo),
        ]
        for arguments in servers:
            self.stack.enter_context(self.serving(*arguments))
        self.tls = self.make_certificate()
        self.stack.enter_context(self.serving(443, Web, tls=self.tls))
        return self

    def __exit__(self, *_):
        self.stack.close()

    def enter(self):
        with open(f"/proc/{self.holder.pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0

    def inside(self, function, *args):
        """Calls it on a thread whose sockets, and those of its threads, belong to this world."""
        return self.thread.submit(function, *args).result()

    @contextmanager
    def serving(self, port, handler, kind=Server, tls=None):
        with self.inside(kind, ("::", port), handler) as server:
            server.world, server.tls = self, tls
            self.inside(threading.Thread(target=server.serve_forever, args=[0.02]).start)
            try:
                yield server
            finally:
                server.shutdown()

    def make_certificate(self):
        """For all of NAMES, from an authority that only the host trusts."""
        new = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        names = ",".join([f"DNS:{name}" for name in NAMES] + [f"IP:{PUBLIC}"])
        for options in (
            "-subj /CN=mocks -keyout authority.key -out authority.pem",
            "-subj /CN=mock -keyout server.key -out server.pem"
            " -CA authority.pem -CAkey authority.key"
            f" -addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
        ):
            subprocess.run(
                [*new, *options.split()], cwd=self.folder, check=True, capture_output=True
            )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        return self.tls

    def prefix(self):
        """Runs a program here, in the current folder, with none of the real host's proxies."""
        return (
            "nsenter",
            f"--target={self.holder.pid}",
            "--net",
            "--mount",
            "env",
            f"--chdir={os.getcwd()}",
        )

    def host(self, cloche):
        """The same command, on this world's host."""
        unset = {name: "" for lower in PROXY_VARIABLES for name in (lower, lower.upper())}
        return replace(
            cloche,
            prefix=self.prefix(),
            env={**cloche.env, **unset, "SSL_CERT_FILE": str(self.authority)},
        )

    @contextmanager
    def running(self, *command, **options):
        """A third-party server."""
        options |= {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        with (
            open(self.folder / "servers.log", "ab") as log,
            subprocess.Popen([*self.prefix(), *command], stdout=log, **options) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def listens(self, port):
        with self.inside(socket.socket) as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def pings(self):
        """How many ICMP echo requests have come."""
        names, values = [
            line.split()
            for line in Path(f"/proc/{self.holder.pid}/net/snmp").read_text().splitlines()
            if line.startswith("Icmp:")
        ]
        return int(values[names.index("InEchos")])

    def seen(self):
        return [(r.method, r.headers["Host"], r.path) for r in self.requests]
