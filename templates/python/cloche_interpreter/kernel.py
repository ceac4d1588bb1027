"""What all kinds of kernel share: a process that runs cells, is interrupted, and ends."""

import codecs
import json
import os
import signal
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from .cell import Cell, readable
from .memory import kills

# An abandoned cell that goes on is interrupted once more, and then its kernel is killed: soon if
# another cell waits for it, and otherwise only after a long call into C has had time to return.
REPEAT_INTERRUPT_SECONDS, KILL_SECONDS = 2, 30
EXIT_SECONDS = 30  # for a kernel that has said that it will exit, and may have files to write
PIPE_BYTES = 1 << 20
BACKLOG_CHARACTERS = 64 * 1024


class Zygote:
    def __init__(self, link: socket.socket) -> None:
        self.link, self.lock = link, threading.Lock()

    def start(self, argv: Iterable[str], cwd: str, env: dict[str, str], fds: list[int]) -> int:
        order = json.dumps({"argv": list(argv), "cwd": cwd, "env": env}).encode()
        with self.lock:
            try:
                socket.send_fds(self.link, [order], fds)
                pid = int(self.link.recv(32))
            except (ConnectionError, ValueError):
                os._exit(1)  # it has been killed, and the agent will start us both again
        if pid < 0:
            raise OSError(-pid, os.strerror(-pid))
        return pid


class Ended(Exception):
    """The kernel's process has."""


def text_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("replace")


class Kernel(ABC):
    hurried_kill_seconds = 3

    def __init__(self) -> None:
        self.resources = ExitStack()
        self.pid, self.fate = 0, -1
        self.status: int | None = None  # once it has ended; minus the number of a signal
        self.cause = ""  # why we killed it
        self.count = 0
        self.kills_told = kills.count()
        self.pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        self.backlog = {"stdout": "", "stderr": ""}  # the last that came while no cell ran
        self.is_wanted: Callable[[], bool] = lambda: False  # by another cell
        self.interrupts, self.abandoned_at = 0, 0.0

    @abstractmethod
    def start(self, zygote: Zygote, cwd: str, env: dict[str, str]) -> None: ...

    @abstractmethod
    def execute(self, cell: Cell) -> None:
        """Returns when the cell has ended, or raises Ended."""

    def launch(
        self, zygote: Zygote, argv: Iterable[str], cwd: str, env: dict[str, str], *fds: int
    ) -> None:
        """The descriptors become the process's 3 and 4."""
        with ExitStack() as lent:
            ours, theirs = [], []
            for _ in range(3):
                reading, writing = os.pipe()
                self.resources.callback(os.close, reading)
                lent.callback(os.close, writing)
                ours.append(reading)
                theirs.append(writing)
            self.fate = ours[0]
            self.pipes = {ours[1]: ("stdout", text_decoder()), ours[2]: ("stderr", text_decoder())}
            self.pid = zygote.start(argv, cwd, env, [*theirs, *fds])

    def signal(self, number: int) -> None:
        """To its children too."""
        if self.pid:
            with suppress(OSError):
                try:
                    os.killpg(self.pid, number)
                except ProcessLookupError:  # it may be too new to have its group
                    if self.status is None:
                        os.kill(self.pid, number)

    def interrupt(self) -> None:
        self.signal(signal.SIGINT)

    def kill(self, cause: str) -> None:
        self.cause = self.cause or cause
        self.signal(signal.SIGKILL)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.pid = 0
        self.resources.close()

    def run(self, cell: Cell) -> None:
        self.interrupts, self.kills_told = 0, kills.count()
        self.execute(cell)
        if news := self.news_of_memory():  # it was the cell's child
            cell.warn(news)

    def wait(self, cell: Cell, fds: Iterable[int], seconds: float = KILL_SECONDS) -> set[int]:
        """As the cell's, and for the process's end. Stops a cell that has been abandoned."""
        if cell.is_abandoned:
            if not self.interrupts:
                self.abandoned_at = time.monotonic()
            waited = time.monotonic() - self.abandoned_at
            if self.interrupts < (1 if waited < REPEAT_INTERRUPT_SECONDS else 2):
                self.interrupts += 1
                self.interrupt()
            if waited > (self.hurried_kill_seconds if self.is_wanted() else KILL_SECONDS):
                self.kill(
                    "a cell timed out or lost its client, ignored the interrupt, and was killed"
                )
        return cell.wait([*fds, self.fate], seconds)

    def check_alive(self, ready: set[int]) -> None:
        if self.fate in ready:
            self.status = int(os.read(self.fate, 32) or -signal.SIGKILL)
            raise Ended

    def await_exit(self, cell: Cell, take: Callable[[str, str], None]) -> None:
        """For a kernel that has said that it will exit. Passes on what it writes meanwhile."""
        deadline = time.monotonic() + EXIT_SECONDS
        while self.fate not in (ready := self.wait(cell, self.pipes, 1)):
            self.read_pipes(ready, take)
            if time.monotonic() > deadline:
                late = f"had not exited {EXIT_SECONDS} s after a cell asked it to"
                self.kill(f"the context's process {late}, and was killed")
        self.read_pipes(readable(self.pipes, 0), take)
        self.await_status()

    def await_status(self) -> None:
        """For a kernel that has ended or been killed."""
        with suppress(Ended):
            self.check_alive(readable([self.fate], None))

    def read_pipes(self, ready: set[int], take: Callable[[str, str], None]) -> int:
        """Passes on each stream's name and text. Returns the number of bytes."""
        total = 0
        for fd, (name, decoder) in list(self.pipes.items()):
            if fd in ready:
                data = os.read(fd, PIPE_BYTES)
                total += len(data)
                take(name, decoder.decode(data, final=not data))
                if not data:
                    del self.pipes[fd]
        return total

    def keep(self, stream: str, text: str) -> None:
        self.backlog[stream] = (self.backlog[stream] + text)[-BACKLOG_CHARACTERS:]

    def idle_fds(self) -> list[int]:
        """When one of these can be read between cells, the kernel must be tended."""
        return [*self.pipes, self.fate]

    def tend(self) -> None:
        """Between cells, so that no process waits on a full pipe. Raises Ended."""
        ready = readable(self.idle_fds(), 0)
        self.read_pipes(ready, self.keep)
        self.check_alive(ready)

    def news_of_memory(self) -> str:
        """The words for a kill that this kernel's user has not been told of, or nothing."""
        before, self.kills_told = self.kills_told, kills.count()
        return kills.notice if self.kills_told > before else ""

    def explain_end(self) -> tuple[str, str]:
        """The name of an error, and its cause."""
        status = self.status or 0
        if self.cause:
            return "ContextRestarting", self.cause
        # A shell that waits for a killed kernel exits with 128 and the signal's number.
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL) and (news := self.news_of_memory()):
            return "MemoryError", news
        if status >= 0:
            return "ContextRestarting", f"the context's process exited with status {status}"
        how = f"signal {-status} ({signal.strsignal(-status)})"
        return "ContextRestarting", f"the context's process was killed by {how}"

    def last_words(self) -> str:
        """What a kernel that has ended wrote, and no cell has shown."""
        return ""
