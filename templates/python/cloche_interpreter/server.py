"""The HTTP routes: /execute and /contexts."""

import base64
import json
import re
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from . import languages
from .cell import Cell
from .context import Context
from .events import Refusal
from .kernel import Zygote
from .memory import kills

HOME = "/home/user"
MAX_BODY_BYTES = 32 << 20
MAX_CONTEXTS = 64
MAX_REASON_CHARACTERS = 400


class Contexts:
    def __init__(self, zygote: Zygote) -> None:
        self.zygote = zygote
        self.lock = threading.RLock()
        self.all: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}  # by language, under each name that was used
        # As on E2B, these are listed from the start, and so a new context is the last.
        for name in "python", "javascript":
            with suppress(Refusal):
                self.default(name)

    def create(self, language: languages.Language, cwd: str | None) -> Context:
        with self.lock:
            if len(self.all) >= MAX_CONTEXTS:
                raise Refusal(429, f"a sandbox has at most {MAX_CONTEXTS} contexts; remove one")
            context = Context(self.zygote, language, cwd or HOME)
            self.all[context.id] = context
            return context

    def default(self, name: str | None) -> Context:
        name = languages.normalise(name)
        with self.lock:
            if name not in self.defaults:
                language = languages.find(name)
                known = {each.language.identity: each for each in self.defaults.values()}
                self.defaults[name] = known.get(language.identity) or self.create(language, None)
            return self.defaults[name]

    def find(self, name: str) -> Context:
        context = self.all.get(name) or self.defaults.get(name)
        if not context:
            raise Refusal(404, f"Context {name} not found")
        return context

    def remove(self, name: str) -> None:
        with self.lock:
            context = self.all.pop(self.find(name).id)
            self.defaults = {k: each for k, each in self.defaults.items() if each is not context}
        context.remove()


def variables_of(body: dict[str, Any]) -> dict[str, str]:
    variables = {name: str(value) for name, value in (body.get("env_vars") or {}).items()}
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            problem = "a name cannot be empty or hold '=', and nothing can hold a NUL"
            raise Refusal(400, f"the variable {name!r} cannot be set: {problem}")
    return variables


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any  # the contexts

    def read_body(self) -> dict[str, Any]:
        chunked, body = self.headers["Transfer-Encoding"] == "chunked", bytearray()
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

    def reply(self, status: int, value: object, reason: str = "OK") -> None:
        body = json.dumps(value).encode()
        head = f"HTTP/1.1 {status} {reason}\r\nContent-Type: application/json\r\n"
        head += f"Content-Length: {len(body)}\r\n\r\n"
        self.connection.sendall(head.encode() + body)

    def refuse(self, status: int, message: str) -> None:
        # Older JavaScript SDKs show only the status line.
        reason = re.sub(r"[^ -~]", "?", message[:MAX_REASON_CHARACTERS])
        self.reply(status, {"code": status, "message": message}, reason)

    def execute(self, body: dict[str, Any]) -> None:
        contexts: Contexts = self.server
        if body.get("context_id") and body.get("language"):
            raise Refusal(400, "give a context or a language, and not both")
        name = body.get("context_id")
        context = contexts.find(name) if name else contexts.default(body.get("language"))
        if not isinstance(body["code"], str):
            raise Refusal(400, "the code must be text")
        shared = json.loads(base64.b64decode(self.headers["X-Cloche-Env"] or "") or "{}")
        cell = Cell(body["code"], shared, variables_of(body), self.connection)
        context.run(cell)
        self.close_connection |= cell.is_abandoned

    def route(self) -> None:
        contexts: Contexts = self.server
        body = self.read_body()
        match self.command, self.path.split("?")[0].strip("/").split("/"):
            case "POST", ["execute"]:
                self.execute(body)
            case "POST", ["contexts"]:
                language = languages.find(languages.normalise(body.get("language")))
                self.reply(200, contexts.create(language, body.get("cwd")).describe())
            case "GET", ["contexts"]:
                self.reply(200, [context.describe() for context in list(contexts.all.values())])
            case "POST", ["contexts", name, "restart"]:
                contexts.find(name).stop()
                self.reply(200, None)
            case "DELETE", ["contexts", name]:
                contexts.remove(name)
                self.reply(200, None)
            case "GET", ["health"]:
                self.reply(200, "OK")
            case _:
                raise Refusal(501, "the interpreter does not serve this route")

    def answer(self) -> None:
        try:
            self.route()
        except Refusal as refusal:
            self.refuse(refusal.status, str(refusal))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self.refuse(400, f"the request is malformed: {error!r}")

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
