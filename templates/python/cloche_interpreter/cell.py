"""One request to run code, and its answer, which is sent in batches."""

import json
import select
import socket
import time
from collections.abc import Iterable

from .events import event

HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n"
)
KEEP_ALIVE_SECONDS = 5
# How long output waits for more. Half a line waits longer, so that a print arrives in one piece.
LINGER_SECONDS, HALF_LINE_SECONDS = 0.01, 0.1
BATCH_BYTES, LARGE_PART_BYTES = 256 * 1024, 32 * 1024


def readable(fds: Iterable[int], seconds: float | None) -> set[int]:
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return {fd for fd, _ in poller.poll(None if seconds is None else max(seconds, 0) * 1000)}


class Cell:
    def __init__(
        self, code: str, shared: dict[str, str], own: dict[str, str], client: socket.socket
    ) -> None:
        self.code = code
        self.shared, self.own = shared, own  # the sandbox's variables, and the cell's
        self.client = client
        self.is_abandoned = False  # its client has gone
        self.footnote = ""  # for the traceback of an error

        self.head = HEAD
        self.lines: list[bytes] = []
        self.stream, self.texts, self.timestamp = "", list[str](), 0  # not yet in a line
        self.size = 0
        self.sent_at = time.monotonic()
        self.oldest_at: float | None = None  # of what waits to be sent

    def begin(self, count: int) -> None:
        """This is sent with the first output, so that a quick cell is answered in one piece."""
        self.lines.append(event("number_of_executions", execution_count=count))
        self.sent_at = time.monotonic() - KEEP_ALIVE_SECONDS + HALF_LINE_SECONDS

    def print(self, stream: str, text: str) -> None:
        """Joins the text to what was just printed on the same stream."""
        if not text:
            return
        if stream != self.stream:
            self.end_text()
            self.stream, self.timestamp = stream, time.time_ns()
        self.texts.append(text)
        self.grow(len(text))

    def end_text(self) -> None:
        if self.texts:
            self.lines.append(
                event(self.stream, text="".join(self.texts), timestamp=self.timestamp)
            )
        self.stream, self.texts = "", []

    def warn(self, text: str) -> None:
        self.end_text()
        self.print("stderr", f"cloche: {text}\n")

    def add(self, *parts: bytes) -> None:
        """Of one whole event."""
        if self.footnote and parts[0].startswith(b'{"type":"error"'):
            error = json.loads(b"".join(parts))
            error["traceback"] += f"\ncloche: {self.footnote}"
            parts = (event("error", **error),)
        self.end_text()
        self.lines += parts
        self.grow(sum(map(len, parts)))

    def grow(self, size: int) -> None:
        self.size += size
        self.oldest_at = self.oldest_at or time.monotonic()
        if self.size >= BATCH_BYTES:
            self.send()

    def send(self, is_last: bool = False) -> None:
        self.end_text()
        lines = self.lines or [event("keepalive")]
        parts = [self.head, b"%x\r\n" % sum(map(len, lines)), *lines, b"\r\n"]
        parts.append(b"0\r\n\r\n" * is_last)
        if self.size < len(lines) * LARGE_PART_BYTES:  # a large result is not copied once more
            parts = [b"".join(parts)]
        self.head, self.lines, self.size, self.oldest_at = b"", [], 0, None
        try:
            for part in parts:
                if part and not self.is_abandoned:
                    self.client.sendall(part)
        except OSError:
            self.is_abandoned = True
        self.sent_at = time.monotonic()

    def finish(self) -> None:
        self.end_text()
        self.lines.append(event("end_of_execution"))
        self.send(is_last=True)

    def seconds_to_send(self) -> float:
        if self.oldest_at is None:
            due = self.sent_at + KEEP_ALIVE_SECONDS
        elif self.texts and not self.texts[-1].endswith("\n"):
            due = self.oldest_at + HALF_LINE_SECONDS
        else:
            due = self.oldest_at + LINGER_SECONDS
        return due - time.monotonic()

    def wait(self, fds: Iterable[int], seconds: float) -> set[int]:
        """Returns those that can be read, perhaps none and early. Sends what is due first."""
        if self.seconds_to_send() <= 0:
            self.send()
        if self.is_abandoned:
            return readable(fds, min(seconds, HALF_LINE_SECONDS))
        client = self.client.fileno()
        ready = readable([*fds, client], min(seconds, self.seconds_to_send()))
        self.is_abandoned = client in ready
        return ready - {client}
