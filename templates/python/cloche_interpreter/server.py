"""The HTTP routes: /execute and /contexts."""

import base64
import json
import socket
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from .context import Context, Refusal, Zygote
from .memory import kills

HOME = "/home/user"
LANGUAGES = {"python": "python", "javascript": "javascript", "js": "javascript", "bash": "bash"}
MAX_BODY_BYTES = 32 << 20
MAX_CONTEXTS = 64


class Contexts:
    def __init__(self, zygote: Zygote) -> None:
        self.zygote = zygote
        self.lock = threading.RLock()
        self.all: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}

    @staticmethod
    def language_of(name: str | None) -> str:
        if (name or "python").lower() not in LANGUAGES:
            raise Refusal(400, f"this template runs python, javascript and bash, and not {name}")
        return LANGUAGES[(name or "python").lower()]

    def create(self, language: str | None, cwd: str | None) -> Context:
        with self.lock:
            if len(self.all) >= MAX_CONTEXTS:
                raise Refusal(429, f"a sandbox has at most {MAX_CONTEXTS} contexts; remove one")
            context = Context(
                self.zygote, str(uuid.uuid4()), self.language_of(language), cwd or HOME
            )
            self.all[context.id] = context
            return context

    def default(self, name: str | None) -> Context:
        language = self.language_of(name)
        with self.lock:
            if language not in self.defaults or self.defaults[language].id not in self.all:
                self.defaults[language] = self.create(language, None)
            return self.defaults[language]

    def find(self, name: str) -> Context:
        context = self.all.get(name) or self.defaults.get(name)
        if not context:
            raise Refusal(404, f"Context {name} not found")
        return context


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any  # the contexts

    def read_body(self) -> dict[str, Any]:
        chunked, body = self.headers["Transfer-Encoding"] == "chunked", b""
        size = int(self.headers["Content-Length"] or 0)
        while size or (chunked and (size := int(self.rfile.readline(), 16))):
            if len(body) + size > MAX_BODY_BYTES:
                self.close_connection = True
                raise Refusal(413, f"a request may have at most {MAX_BODY_BYTES >> 20} MiB")
            body += self.rfile.read(size + 2 * chunked)[:size]
            size = 0
        if chunked:
            self.rfile.readline()
        return dict(json.loads(body or "{}"))

    def reply(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        head = f"HTTP/1.1 {status} Done\r\nContent-Type: application/json\r\n"
        head += f"Content-Length: {len(body)}\r\n\r\n"
        self.connection.sendall(head.encode() + body)

    def execute(self, body: dict[str, Any]) -> None:
        contexts: Contexts = self.server
        if body.get("context_id") and body.get("language"):
            raise Refusal(400, "give a context or a language, and not both")
        name = body.get("context_id")
        context = contexts.find(name) if name else contexts.default(body.get("language"))
        code, own = body["code"], {str(k): str(v) for k, v in (body.get("env_vars") or {}).items()}
        if not isinstance(code, str):
            raise Refusal(400, "the code must be text")
        shared = base64.b64decode(self.headers["X-Cloche-Env"] or "").decode() or "{}"

        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\n"
        head += b"Transfer-Encoding: chunked\r\n\r\n"

        def send(lines: bytes, last: bool) -> None:
            nonlocal head
            data, head = head + b"%x\r\n%s\r\n" % (len(lines), lines) + b"0\r\n\r\n" * last, b""
            self.connection.sendall(data)

        context.run(code, shared, own, self.connection, send)

    def route(self) -> None:
        contexts: Contexts = self.server
        body = self.read_body()
        match self.command, self.path.split("?")[0].strip("/").split("/"):
            case "POST", ["execute"]:
                self.execute(body)
            case "POST", ["contexts"]:
                self.reply(200, contexts.create(body.get("language"), body.get("cwd")).describe())
            case "GET", ["contexts"]:
                contexts.default("python")
                contexts.default("javascript")
                self.reply(200, [context.describe() for context in list(contexts.all.values())])
            case "POST", ["contexts", name, "restart"]:
                contexts.find(name).stop()
                self.reply(200, None)
            case "DELETE", ["contexts", name]:
                contexts.all.pop(contexts.find(name).id).stop()
                self.reply(200, None)
            case "GET", ["health"]:
                self.reply(200, "OK")
            case _:
                raise Refusal(501, "the interpreter does not serve this route")

    def answer(self) -> None:
        try:
            self.route()
        except Refusal as refusal:
            self.reply(refusal.status, {"code": refusal.status, "message": str(refusal)})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self.reply(400, {"code": 400, "message": f"the request is malformed: {error!r}"})

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_: object) -> None:
        pass


def serve_connection(fd: int, contexts: Any) -> None:
    with suppress(OSError), socket.socket(fileno=fd) as connection:
        Handler(connection, ("host", 0), contexts)


def serve(agent: socket.socket, zygote: socket.socket) -> None:
    contexts = Contexts(Zygote(zygote))
    while True:
        packet, fds, _, _ = socket.recv_fds(agent, 256, 2)
        if not fds:
            return
        for fd in fds[1:]:
            kills.learn(packet[4:].decode(), fd)  # after the packet's type
        threading.Thread(target=serve_connection, args=(fds[0], contexts), daemon=True).start()
