"""A stand-in for S3 and for Nomad's list of services, which fails when it is told to."""

import json
import threading
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


def tag(data):
    return f'"{sha256(data).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, body=b"", etag='""'):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(body)

    def list_objects(self, prefix):
        entries = "".join(
            f"<Contents><Key>{key}</Key><ETag>{tag(data)}</ETag></Contents>"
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
        key = url.path.removeprefix("/bucket/")
        if url.path.startswith("/v1/service/"):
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
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.seen, self.services, self.has_conditions = {}, [], [], True
        self.fault = lambda method, key: None  # or a status and S3's code for it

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
