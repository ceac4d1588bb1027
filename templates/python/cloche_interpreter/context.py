"""A context: one kernel, started on first use and again if it has died. One cell at a time."""

import codecs
import json
import os
import select
import shlex
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .memory import kills

KEEP_ALIVE_SECONDS = 5
# A cell that ignores its interrupt for this long would hold up the context for ever.
INTERRUPT_SECONDS = 30
DONE = b'{"type":"done"}\n'

Send = Callable[[bytes, bool], None]  # whole lines, and whether they are the last


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def event(kind: str, **fields: object) -> bytes:
    """In ASCII, since the JavaScript SDK breaks characters that are split between reads."""
    return json.dumps({"type": kind, **fields}).encode() + b"\n"


def warning(text: str) -> bytes:
    return event("stderr", text=f"cloche: {text}\n", timestamp=time.time_ns())


class Zygote:
    def __init__(self, link: socket.socket) -> None:
        self.link, self.lock = link, threading.Lock()

    def start(self, order: dict[str, str], fds: list[int]) -> int:
        with self.lock:
            socket.send_fds(self.link, [json.dumps(order).encode()], fds)
            return int(self.link.recv(32))


class Kernel:
    def __init__(self, zygote: Zygote, language: str, cwd: str, env: str) -> None:
        self.control, theirs = socket.socketpair()
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        self.streams = {out: "stdout", err: "stderr"}
        self.decoders = {
            fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in self.streams
        }
        self.unread, self.count, self.is_dead = b"", 0, False
        self.kills_told = kills.count()
        self.pid = zygote.start(
            {"language": language, "cwd": cwd, "env": env}, [theirs.fileno(), out_end, err_end]
        )
        theirs.close()
        os.close(out_end)
        os.close(err_end)

    def signal(self, number: int) -> None:
        with suppress(OSError):
            if self.pid > 0 and not self.is_dead:
                os.killpg(self.pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.control.close()
        for fd in self.streams:
            os.close(fd)

    def news_of_memory(self) -> str:
        """The words for a kill that this kernel's user has not been told of, or nothing."""
        before, self.kills_told = self.kills_told, kills.count()
        return kills.notice if self.kills_told > before else ""

    def read_printed(self, fd: int) -> bytes:
        data = os.read(fd, 1 << 20)
        name, text = self.streams[fd], self.decoders[fd].decode(data)
        if not data:
            del self.streams[fd]
            os.close(fd)
        return event(name, text=text, timestamp=time.time_ns()) if text else b""

    def read_events(self) -> tuple[bytes, bool]:
        """Whole lines, and whether the cell has ended."""
        data = b""
        with suppress(ConnectionError):
            data = self.control.recv(1 << 20)
        if not data:
            self.is_dead = True
            news = self.news_of_memory()
            cause = news or "the context's process has ended"
            problem = f"{cause}; the context's variables are lost, and its files are kept"
            name = "MemoryError" if news else "ContextRestarting"
            return event("error", name=name, value=problem, traceback=""), True
        lines, newline, self.unread = (self.unread + data).rpartition(b"\n")
        lines += newline
        return lines.removesuffix(DONE), lines.endswith(DONE)


class Context:
    def __init__(self, zygote: Zygote, name: str, language: str, cwd: str) -> None:
        if not os.path.isdir(cwd):
            raise Refusal(400, f"cwd '{cwd}' does not exist, or is not a directory")
        self.zygote, self.id, self.language, self.cwd = zygote, name, language, cwd
        self.lock = threading.Lock()
        self.kernel: Kernel | None = None

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def stop(self) -> None:
        if kernel := self.kernel:
            kernel.signal(signal.SIGKILL)
        with self.lock:
            if self.kernel:
                self.kernel.close()
            self.kernel = None

    def spell(self, code: str, shared: str, own: dict[str, str]) -> bytes:
        if self.language != "bash":
            return event("cell", code=code, shared=json.loads(shared), own=own)
        words = [f"{name}={value}" for name, value in own.items()]
        # What bash cannot hold is dropped.
        return f"{' '.join(map(shlex.quote, words))}\0{code.replace(chr(0), '')}\0".encode(
            errors="replace"
        )

    def run(
        self, code: str, shared: str, own: dict[str, str], client: socket.socket, send: Send
    ) -> None:
        with self.lock:
            if select.select([client], [], [], 0)[0]:
                return  # it has given up waiting for its turn
            news = ""
            if self.kernel and (
                self.kernel.is_dead or select.select([self.kernel.control], [], [], 0)[0]
            ):
                news = self.kernel.news_of_memory()
                self.kernel.close()
                self.kernel = None
            kernel = self.kernel = self.kernel or Kernel(
                self.zygote, self.language, self.cwd, shared
            )
            if news:
                send(warning(f"{news}; this context has been restarted since its last cell"), False)
            kernel.kills_told = kills.count()
            kernel.count += 1
            with suppress(ConnectionError):
                kernel.control.sendall(self.spell(code, shared, own))
            self.follow(kernel, client, send)

    @staticmethod
    def follow(kernel: Kernel, client: socket.socket, send: Send) -> None:
        lines = event("number_of_executions", execution_count=kernel.count)
        abandoned_at, done = None, False
        while not done:
            watched = [
                *kernel.streams,
                kernel.control.fileno(),
                *([] if abandoned_at else [client.fileno()]),
            ]
            # A quick cell is answered in one piece.
            ready = select.select(watched, [], [], 0.05 if lines else KEEP_ALIVE_SECONDS)[0]
            lines += b"".join(kernel.read_printed(fd) for fd in ready if fd in kernel.streams)
            if kernel.control.fileno() in ready:
                more, done = kernel.read_events()
                if done:  # what it printed last may have come since we looked
                    lines += b"".join(
                        map(kernel.read_printed, select.select(list(kernel.streams), [], [], 0)[0])
                    )
                    if news := kernel.news_of_memory():  # it may have been the cell's child
                        lines += warning(news)
                lines += more + event("end_of_execution") * done

            gone = client.fileno() in ready
            try:
                if not abandoned_at and not gone:
                    send(lines or event("keepalive"), done)
            except OSError:
                gone = True
            lines = b""
            if gone and not done:
                abandoned_at = time.monotonic()
                kernel.signal(signal.SIGINT)
            if abandoned_at and time.monotonic() > abandoned_at + INTERRUPT_SECONDS:
                kernel.signal(signal.SIGKILL)
