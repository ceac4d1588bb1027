"""A stand-in for S3 and for Nomad's list of services, which fails when it is told to."""

import json
import os
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from harness import BUILD, ROOT

KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
NODE = "--cluster=secrets/node/cluster.json"


def tag(data):
    return f'"{sha256(data).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        self.server.connections.append(self.request)
        super().setup()

    def reply(self, status, body=b"", etag='""'):
        if self.server.loses_answer(self.command):
            self.close_connection = True
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(body)

    def list_objects(self, prefix):
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><ETag>{tag(data)}</ETag>"
            "<LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
            for key, data in list(self.server.objects.items())
            if key.startswith(prefix)
        )
        self.reply(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())

    def put(self, key, body):
        present = self.server.objects.get(key)
        wanted = self.headers["If-Match"]
        if self.server.has_conditions and (
            (self.headers["If-None-Match"] and present is not None)
            or (wanted and (present is None or wanted != tag(present)))
        ):
            return self.reply(412)
        self.server.objects[key] = body
        return self.reply(200, etag=tag(body))

    def answer(self):
        store, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        key = unquote(url.path).removeprefix("/bucket/")
        if url.path.startswith("/v1/service/"):
            store.tokens.append(self.headers["X-Nomad-Token"])
            return self.reply(200, json.dumps(store.services).encode())
        store.seen.append(self.headers)
        if fault := store.fault(self.command, key):
            return self.reply(fault[0], f"<Error><Code>{fault[1]}</Code></Error>".encode())
        if url.path == "/bucket":
            return self.list_objects(parse_qs(url.query)["prefix"][0])
        if self.command == "PUT":
            return self.put(key, body)
        if self.command == "DELETE":
            store.objects.pop(key, None)
            return self.reply(204)
        data = store.objects.get(key)
        return self.reply(404) if data is None else self.reply(200, data, tag(data))

    do_GET = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


class Store(ThreadingHTTPServer):
    def __init__(self, address=("127.0.0.1", 0)):
        super().__init__(address, Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connections, self.tokens = [], []
        self.loses_answer = lambda method: False  # after it has done what was asked
        self.objects, self.seen, self.services, self.has_conditions = {}, [], [], True
        self.fault = lambda method, key: None  # or a status and S3's code for it

    def use_tls(self, certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://localhost:{self.server_port}"

    def fail_with(self, *faults):
        """For that many requests."""
        left = list(faults)
        self.fault = lambda method, key: left.pop(0) if left else None

    def handle_error(self, request, client_address):
        pass  # a node that a test has killed

    @contextmanager
    def running(self):
        with self:
            threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
            yield self
            self.shutdown()


class UnixStore(Store):
    """As the socket that Nomad gives each of its tasks."""

    address_family = socket.AF_UNIX
    server_port = 0

    def server_bind(self):
        self.socket.bind(self.server_address)
        os.chmod(self.server_address, 0o666)

    def server_close(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        os.unlink(self.server_address)
        super().server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def set_up(store, nomad_versions="1.11.0", url="https://localhost", **env):
    """Makes ./secrets, with a stand-in for Nomad's command."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin/nomad").write_text(f'#!/bin/sh\n[ "$1" != server ] || echo {nomad_versions}')
    Path("bin/nomad").chmod(0o755)
    return subprocess.run(
        [ROOT / "deploy/nomad/set-up", "secrets", url, f"{store.url}/bucket"],
        env={"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}", **(env or KEYS)},
        capture_output=True,
    )


def forget_secrets_key():
    """Makes the nodes' settings as the first release's set-up wrote them."""
    settings = Path("secrets/node/cluster.json")
    settings.write_text(settings.read_text().replace('"secrets_key": "secrets.key", ', ""))


def packet(kind, *fields):
    """As base/packet.h has them. Numbers are given as struct's letter and a value."""
    parts = [
        struct.pack("<I", len(field.encode()) + 1) + field.encode() + b"\0"
        if isinstance(field, str)
        else struct.pack(f"<{field[0]}", field[1])
        for field in fields
    ]
    return struct.pack("<I", kind) + b"".join(parts)


def call(caller, operation, key, body=b"", condition=None):
    """One call of cluster/s3_protocol.h. Returns the errno, and the body or else the reason."""
    kind = ["get", "put", "delete", "list"].index(operation)
    head = packet(
        kind, key, ("I", condition is not None), condition or "", ("Q", 0), ("Q", len(body))
    )
    ours, theirs = socket.socketpair()
    with ours, ours.makefile("rb") as answer:
        with theirs:
            socket.send_fds(caller, [head], [theirs.fileno()])
        with suppress(BrokenPipeError):
            ours.sendall(body)
        length, result, reason, _ = struct.unpack("Qi1024s128s0Q", answer.read(1168))
        return -result, reason.rstrip(b"\0") if result else answer.read(length)


@dataclass
class Client:
    """A running cloche-s3, with the sockets that a server gives to cloche-store and to the API."""

    pid: int
    owner: socket.socket
    api: socket.socket


@contextmanager
def client(program=BUILD / "cloche-s3", env=None, **options):
    start = 5
    owner, owner_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    api, api_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with owner_end, api_end:
        socket.send_fds(owner, [packet(start)], [api_end.fileno()])
        words = [program, "secrets/node/cluster.json"]
        process = subprocess.Popen(words, stdin=owner_end, env=env, **options)
    with process, owner, api:
        assert owner.recv(4) == packet(start)
        yield Client(process.pid, owner, api)
