"""The server's end of Cloche's own kernels.

Such a kernel reads cells on descriptor 3, and answers there with events, as lines of JSON. A cell's
last is "done", or "exiting" if the process is about to end. What it and its children write to
descriptors 1 and 2 is the cell's output too.
"""

import json
import os
import socket
from collections.abc import Iterable
from contextlib import suppress

from . import spool
from .cell import LINGER_SECONDS, Cell, readable
from .events import event
from .kernel import PIPE_BYTES, Kernel, Zygote, text_decoder

DONE, EXITING = event("done"), event("exiting")
PRINTED = (b'{"type":"stdout"', b'{"type":"stderr"')
# After this many small reads for one batch, the pipes are left to fill for a moment between reads.
BURST_READS, SMALL_READ_BYTES, BURST_REST_SECONDS = 16, 4096, 0.002


class PipeKernel(Kernel):
    def __init__(self, argv: Iterable[str]) -> None:
        super().__init__()
        self.argv = argv
        self.sources: list[int] = []  # the socket, until it ends
        self.partial: list[bytes] = []  # of a line
        self.last_line = b""  # of the cell, once it has come

    def start(self, zygote: Zygote, cwd: str, env: dict[str, str], *fds: int) -> None:
        self.control, theirs = socket.socketpair()
        self.resources.enter_context(self.control)
        self.sources = [self.control.fileno()]
        with theirs:
            self.launch(zygote, self.argv, cwd, env, theirs.fileno(), *fds)

    def spell(self, cell: Cell) -> bytes:
        return event("cell", code=cell.code, shared=cell.shared, own=cell.own)

    def take_line(self, line: bytes, cell: Cell) -> None:
        if line in (DONE, EXITING):
            self.last_line = line
        elif line.startswith(PRINTED):
            printed = json.loads(line)
            cell.print(printed["type"], printed["text"])
        elif line != b"\n":
            cell.add(line)

    def receive(self, ready: set[int]) -> list[bytes]:
        """The lines that the socket has completed."""
        data = b""
        if self.control.fileno() not in ready:
            return []
        with suppress(ConnectionError):
            data = self.control.recv(PIPE_BYTES)
        if not data:
            self.sources = []
        lines = []
        for piece in data.splitlines(keepends=True):
            self.partial.append(piece)
            if piece.endswith(b"\n"):
                lines.append(b"".join(self.partial))
                self.partial = []
        return lines

    def collect(self, ready: set[int], cell: Cell) -> int:
        """Returns how many bytes came through the pipes."""
        lines = self.receive(ready)
        if lines:  # what was printed before them may have come since we looked
            ready = readable(self.pipes, 0)
        size = self.read_pipes(ready, cell.print)
        for line in lines:
            self.take_line(line, cell)
        return size

    def patience(self) -> float:
        """How long to wait for a descriptor before collecting all the same."""
        return 1

    def execute(self, cell: Cell) -> None:
        for stream, text in self.backlog.items():
            cell.print(stream, text)
        self.backlog = dict.fromkeys(self.backlog, "")
        self.last_line, small_reads = b"", 0
        with suppress(ConnectionError):
            self.control.sendall(self.spell(cell))

        while not self.last_line:
            if small_reads > BURST_READS:
                self.wait(cell, self.sources, BURST_REST_SECONDS)
            ready = self.wait(cell, [*self.sources, *self.pipes], self.patience())
            size = self.collect(ready, cell)
            small_reads = small_reads + 1 if 0 < size < SMALL_READ_BYTES else 0
            if self.fate in ready:
                self.collect(readable([*self.sources, *self.pipes], 0), cell)
            if not self.last_line:
                self.check_alive(ready)
        if self.last_line == EXITING:
            self.await_exit(cell, cell.print)


class PythonKernel(PipeKernel):
    """Its output and its events come through a spool. An empty line on the socket wakes us."""

    def __init__(self) -> None:
        super().__init__(argv=())  # the zygote's own Python
        self.streams = {
            spool.STDOUT: ("stdout", text_decoder()),
            spool.STDERR: ("stderr", text_decoder()),
        }
        self.event_parts: list[bytes] = []

    def start(self, zygote: Zygote, cwd: str, env: dict[str, str], *fds: int) -> None:
        fd = spool.create()
        try:
            self.spool = spool.Spool(fd)
            self.resources.callback(self.spool.close)
            super().start(zygote, cwd, env, fd)
        finally:
            os.close(fd)

    def execute(self, cell: Cell) -> None:
        self.spool.numbers[spool.WATCHED] = True
        super().execute(cell)

    def patience(self) -> float:
        return LINGER_SECONDS if self.spool.numbers[spool.WATCHED] else super().patience()

    def read_spool(self, cell: Cell) -> bool:
        """Returns whether it held anything."""
        mark = b""
        for mark, data in self.spool.take():
            if mark in self.streams:
                name, decoder = self.streams[mark]
                cell.print(name, decoder.decode(data))
                continue
            if mark == spool.EVENT:  # any that is unfinished was interrupted
                self.event_parts = []
            self.event_parts.append(data)
            if data.endswith(b"\n"):
                cell.add(*self.event_parts)
                self.event_parts = []
        return bool(mark)

    def collect(self, ready: set[int], cell: Cell) -> int:
        lines = self.receive(ready)
        # The spool is first, since a child's output follows what was printed before it started.
        if not self.read_spool(cell) and not lines:
            self.spool.numbers[spool.WATCHED] = False
            self.read_spool(cell)  # what came just before that rang no bell
        for line in lines:
            self.take_line(line, cell)
        return self.read_pipes(readable(self.pipes, 0) if self.last_line else ready, cell.print)
