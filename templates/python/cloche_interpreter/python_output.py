"""The Python kernel's end of the spool: sys.stdout, sys.stderr and events."""

import io
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from . import spool

FIRST_NAP_SECONDS, LONGEST_NAP_SECONDS = 0.0002, 0.02  # while the spool is full


class Channel:
    def __init__(self, link: socket.socket, ring: spool.Spool) -> None:
        self.link, self.spool = link, ring
        self.event_lock = threading.RLock()
        self.is_open = False  # only while a cell runs
        self.uses_pipes = False

    def put(self, mark: bytes, later_mark: bytes, data: bytes) -> None:
        start, nap = 0, FIRST_NAP_SECONDS
        numbers = self.spool.numbers
        while start < len(data) and self.is_open:
            size = self.spool.put(later_mark if start else mark, data, start)
            if size < 0:
                if nap == FIRST_NAP_SECONDS:
                    self.link.sendall(b"\n")
                time.sleep(nap)
                nap = min(2 * nap, LONGEST_NAP_SECONDS)
                continue
            start, nap = start + size, FIRST_NAP_SECONDS
            if not numbers[spool.WATCHED]:
                numbers[spool.WATCHED] = True
                self.link.sendall(b"\n")

    def send(self, parts: Iterable[bytes]) -> None:
        """One event."""
        if self.is_open:
            with self.event_lock:
                mark = spool.EVENT
                for part in parts:
                    self.put(mark, spool.MORE_OF_EVENT, part)
                    mark = spool.MORE_OF_EVENT


class Stream(io.RawIOBase):
    """The bytes beneath sys.stdout or sys.stderr. A forked child writes to the descriptor."""

    mode = "wb"

    def __init__(self, channel: Channel, fd: int, name: str, mark: bytes) -> None:
        self.channel, self.fd, self.name, self.mark = channel, fd, name, mark

    def write(self, data: Any) -> int:
        data = bytes(data)
        if self.channel.uses_pipes:
            with open(self.fd, "wb", closefd=False) as file:
                return file.write(data)
        self.channel.put(self.mark, self.mark, data)
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.fd

    def close(self) -> None:
        """Later cells need it."""


def redirect(channel: Channel) -> None:
    streams = [
        io.TextIOWrapper(Stream(channel, *each), "utf-8", "backslashreplace", write_through=True)
        for each in ((1, "<stdout>", spool.STDOUT), (2, "<stderr>", spool.STDERR))
    ]
    sys.stdout, sys.stderr = streams

    def in_child() -> None:
        channel.is_open, channel.uses_pipes = False, True
        for stream in streams:  # whole lines, so that those of a pool's workers do not mix
            with suppress(ValueError):
                stream.reconfigure(line_buffering=True, write_through=False)

    os.register_at_fork(after_in_child=in_child)


def flush() -> None:
    """For the streams that a cell has put in place of ours, and those that go around them."""
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
