"""A client of Jupyter's protocol, for the kernels that are installed in the sandbox.

See https://jupyter-client.readthedocs.io/en/stable/messaging.html. jupyter_client's own manager
would start the kernel from this process, and its client cannot wait for an HTTP client too.
"""

import json
import os
import secrets
import shutil
import socket
import string
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.session import Session

from . import variables
from .cell import Cell, readable
from .events import COLOURS, RESULT_MESSAGES, Fields, error_event, event, pages, result_fields
from .kernel import Kernel, Zygote

ADDRESS = "127.0.0.1"  # Java's ZeroMQ has no Unix sockets
CHANNELS = ("shell", "iopub", "control", "stdin", "hb")
START_SECONDS, GREETING_SECONDS = 120, 0.25
# iopub drops what it cannot deliver, so the reply must do if no "idle" follows it for this long.
IDLE_SECONDS = 3
# Programs written for E2B index logs.stdout, so a cell's first messages stay as they were sent.
UNJOINED_MESSAGES = 16
MESSAGES_AT_ONCE = 256
LAST_WORDS_CHARACTERS = 2000


def free_ports() -> dict[str, int]:
    with ExitStack() as held:
        sockets = {
            name: held.enter_context(socket.create_server((ADDRESS, 0))) for name in CHANNELS
        }
        return {f"{name}_port": each.getsockname()[1] for name, each in sockets.items()}


def unpack(data: bytes) -> Any:
    """Kernels do send NaN and broken UTF-8, which the SDKs could not read."""
    return json.loads(data.decode(errors="replace"), parse_constant=lambda _: None)


def result_event(bundle: Fields, is_main: bool) -> bytes:
    fields = result_fields(bundle, is_main)
    text = fields.get("text")
    if isinstance(text, str):
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        fields["text"] = COLOURS.sub("", text[1:-1] if is_quoted else text)  # as E2B gives it
    return event("result", **fields)


class JupyterKernel(Kernel):
    hurried_kill_seconds = 10  # it may be slow to write the traceback of its interrupt

    def __init__(self, spec: Any) -> None:
        super().__init__()
        self.spec = spec
        self.session = Session(key=secrets.token_hex(32).encode(), username="cloche")
        self.session.unpack = unpack
        self.sockets: dict[str, Any] = {}
        self.bells: list[int] = []  # ZeroMQ's descriptors, which tell only of a change
        self.has_more = False
        self.is_ready = False
        self.shared: dict[str, str] = {}  # the sandbox's variables, as the kernel was last told

    def command(self, connection_file: Path) -> list[str]:
        argv = [
            word.replace("{connection_file}", str(connection_file))
            .replace("{resource_dir}", self.spec.resource_dir)
            .replace("{prefix}", sys.prefix)
            for word in self.spec.argv
        ]
        if argv[0] in ("python", "python3"):  # Jupyter takes these to mean its own
            argv[0] = sys.executable
        return argv

    def start(self, zygote: Zygote, cwd: str, env: dict[str, str]) -> None:
        folder = tempfile.mkdtemp(prefix=".cloche-kernel-")
        self.resources.callback(shutil.rmtree, folder, ignore_errors=True)
        ports, file = free_ports(), Path(folder, "connection.json")
        signing = {"key": self.session.key.decode(), "signature_scheme": "hmac-sha256"}
        file.write_text(json.dumps({"transport": "tcp", "ip": ADDRESS, **signing, **ports}))

        for name, kind in ("iopub", zmq.SUB), ("shell", zmq.DEALER), ("control", zmq.DEALER):
            channel = self.sockets[name] = zmq.Context.instance().socket(kind)
            self.resources.callback(channel.close, linger=0)
            channel.reconnect_ivl = 25
            channel.rcvhwm = 0  # with a limit, output would be dropped while a client is slow
            channel.identity = self.session.bsession
            if kind == zmq.SUB:
                channel.subscribe(b"")
            channel.connect(f"tcp://{ADDRESS}:{ports[f'{name}_port']}")
            self.bells.append(channel.fd)

        known = os.environ | env
        own = {k: string.Template(v).safe_substitute(known) for k, v in self.spec.env.items()}
        # The template's backend saves figures to files, and a kernel would have its own.
        self.launch(zygote, self.command(file), cwd, {"MPLBACKEND": ""} | env | own)
        self.started_at = time.monotonic()

    def send(self, channel: str, kind: str, content: Fields) -> str:
        self.has_more = True  # sending can silence a bell
        return str(self.session.send(self.sockets[channel], kind, content)["header"]["msg_id"])

    def interrupt(self) -> None:
        if self.spec.interrupt_mode == "message":
            self.send("control", "interrupt_request", {})
        else:
            super().interrupt()

    def receive(self) -> Iterator[tuple[str, str, Fields]]:
        """The type, the request's id and the content of each message that has come."""
        self.has_more = False
        for channel in self.sockets.values():
            for _ in range(MESSAGES_AT_ONCE):
                if not channel.events & zmq.POLLIN:
                    break
                frames = channel.recv_multipart()
                try:
                    message = self.session.deserialize(self.session.feed_identities(frames)[1])
                    request = (message["parent_header"] or {}).get("msg_id", "")
                    content = dict(message["content"] or {})
                except (ValueError, TypeError, KeyError, AttributeError):
                    continue  # malformed, or not signed with our key
                yield message["msg_type"], request, content
            else:
                self.has_more = True

    def listen(self, ready: set[int]) -> Iterator[tuple[str, str, Fields]]:
        # As in Jupyter, the process's own output is its log, and no part of a cell.
        self.read_pipes(ready, self.keep)
        yield from self.receive()
        if not self.has_more:
            self.check_alive(ready)

    def get_ready(self, cell: Cell) -> None:
        """Asks until an answer comes on iopub too, which drops all that is sent before we join."""
        has_reply = has_status = False
        ask_at = 0.0
        while not (has_reply and has_status) and not cell.is_abandoned:
            now = time.monotonic()
            if now > self.started_at + START_SECONDS and ask_at:
                self.kill(f"the kernel did not answer within {START_SECONDS} s of its start")
            if now >= ask_at and (has_reply or not ask_at):
                self.send("shell", "kernel_info_request", {})
                ask_at = now + GREETING_SECONDS
            seconds = 0 if self.has_more else GREETING_SECONDS
            for kind, _, _ in self.listen(cell.wait(self.idle_fds(), seconds)):
                has_reply |= kind == "kernel_info_reply"
                has_status |= kind in ("status", "iopub_welcome")
        self.is_ready = has_reply and has_status

    def request(self, cell: Cell, code: str, is_silent: bool) -> Iterator[tuple[str, Fields]]:
        """Runs code, and gives the type and content of its messages. The reply is the last."""
        options = {"silent": is_silent, "store_history": not is_silent, "user_expressions": {}}
        options |= {"allow_stdin": False, "stop_on_error": False}
        ours = self.send("shell", "execute_request", {"code": code, **options})
        reply, is_idle, heard_at = None, False, time.monotonic()
        while reply is None or not (is_idle or time.monotonic() > heard_at + IDLE_SECONDS):
            fds, seconds = [*self.bells, *self.pipes], 0 if self.has_more else IDLE_SECONDS
            if is_silent and time.monotonic() < heard_at + IDLE_SECONDS:
                ready = cell.wait([*fds, self.fate], seconds)  # ours, and not to be interrupted
            else:
                ready = self.wait(cell, fds, seconds)
            for kind, request, content in self.listen(ready):
                if request != ours:
                    continue
                if kind == "execute_reply":
                    reply = content
                elif kind == "status":
                    is_idle = content.get("execution_state") == "idle"
                else:
                    yield kind, content
                heard_at = time.monotonic()
        yield "execute_reply", reply

    def set_variables(self, cell: Cell, values: dict[str, str | None]) -> bool:
        """None removes one. A failure is the cell's error."""
        code = variables.statements(self.spec.language, values)
        for kind, content in self.request(cell, code, is_silent=True) if code else ():
            if kind == "execute_reply" and content.get("status") == "error":
                cell.add(error_event(content))
                return False
        return True

    def run_code(self, cell: Cell) -> bool:
        """Returns whether the kernel has said that it will exit."""
        printed, has_error = 0, False
        for kind, content in self.request(cell, cell.code, is_silent=False):
            if kind == "stream":
                stream = "stderr" if content.get("name") == "stderr" else "stdout"
                cell.print(stream, str(content.get("text", "")))
                if (printed := printed + 1) <= UNJOINED_MESSAGES:
                    cell.end_text()
            elif kind in RESULT_MESSAGES and isinstance(content.get("data"), dict):
                cell.add(result_event(content["data"], kind == "execute_result"))
            elif kind == "error":
                has_error = True
                cell.add(error_event(content))
        for page in pages(content):
            cell.add(result_event(page, is_main=False))
        if content.get("status", "ok") != "ok" and not has_error:
            cell.add(error_event({"ename": "ExecutionAborted"} | content))
        return any(
            payload.get("source") == "ask_exit" and not payload.get("keepkernel")
            for payload in content.get("payload") or []
        )

    def execute(self, cell: Cell) -> None:
        if not self.is_ready:
            self.get_ready(cell)
        if cell.is_abandoned:
            return
        changed = {k: v for k, v in cell.shared.items() if self.shared.get(k) != v}
        if not self.set_variables(cell, {**changed, **cell.own}):
            return
        self.shared = cell.shared
        if self.run_code(cell):
            self.await_exit(cell, self.keep)
        else:
            self.set_variables(cell, {k: cell.shared.get(k, os.getenv(k)) for k in cell.own})

    def idle_fds(self) -> list[int]:
        return [*super().idle_fds(), *self.bells]

    def tend(self) -> None:
        self.has_more = True
        while self.has_more:
            for _ in self.listen(readable(self.idle_fds(), 0)):
                pass

    def last_words(self) -> str:
        self.read_pipes(readable(self.pipes, 0), self.keep)
        return "".join(text[-LAST_WORDS_CHARACTERS:] for text in self.backlog.values())
