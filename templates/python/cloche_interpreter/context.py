"""A context: one kernel, started on first use and again if it has ended. One cell at a time."""

import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import sharing
from .cell import Cell, readable
from .events import Refusal, event
from .kernel import Ended, Kernel, Zygote
from .languages import Language

LOSS = "the context has been restarted, so its variables are lost, and its files are kept"
REQUESTED = "a client asked for a restart"
QUEUE_CHECK_SECONDS = 0.25
TENDING_REST_SECONDS = 0.01


class Turns:
    """A lock that is given in the order in which it was asked for."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.queue: deque[Cell | object] = deque()

    @contextmanager
    def take(self, cell: Cell | None = None) -> Iterator[None]:
        """A cell's client is kept alive meanwhile. The caller must check that it has not gone."""
        ticket = cell or object()
        with self.changed:
            self.queue.append(ticket)
        try:
            while not self.is_first(ticket):
                if cell:
                    cell.wait([], 0)
            yield
        finally:
            with self.changed:
                self.queue.remove(ticket)
                self.changed.notify_all()

    def is_first(self, ticket: object) -> bool:
        with self.changed:
            return self.changed.wait_for(lambda: self.queue[0] is ticket, QUEUE_CHECK_SECONDS)

    def has_live_cell(self) -> bool:
        with self.changed:
            return any(isinstance(each, Cell) and not each.is_abandoned for each in self.queue)


class Context:
    def __init__(self, zygote: Zygote, language: Language, cwd: str) -> None:
        if not os.path.isdir(cwd):
            raise Refusal(400, f"cwd '{cwd}' does not exist, or is not a directory")
        self.zygote, self.id, self.language, self.cwd = zygote, str(uuid.uuid4()), language, cwd
        self.turns = Turns()
        self.kernel: Kernel | None = None
        self.is_removed = False
        self.restart = ""  # why the last kernel ended, until a cell has run in the next
        self.is_restart_told = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language.name, "cwd": self.cwd}

    def stop(self) -> None:
        """At a client's request, which the next cell need not be told of."""
        self.restart = ""
        if kernel := self.kernel:
            kernel.kill(REQUESTED)

    def remove(self) -> None:
        self.is_removed = True
        self.stop()

    def start(self, env: dict[str, str]) -> Kernel:
        kernel = self.language.new_kernel()
        kernel.is_wanted = self.turns.has_live_cell
        try:
            kernel.start(self.zygote, self.cwd, env)
            threading.Thread(target=self.tend, args=(kernel,), daemon=True).start()
        except BaseException:
            kernel.close()
            raise
        return kernel

    def tend(self, kernel: Kernel) -> None:
        """Looks after the kernel between cells. Its end always wakes this thread."""
        while True:
            with self.turns.take():
                if self.kernel is not kernel or not self.is_alive(kernel):
                    return
                fds = kernel.idle_fds()
            readable(fds, None)
            time.sleep(TENDING_REST_SECONDS)

    def is_alive(self, kernel: Kernel) -> bool:
        with suppress(Ended):
            kernel.tend()
            if not kernel.cause:
                return True
            kernel.await_status()
        self.bury(kernel, None)
        return False

    def bury(self, kernel: Kernel, cell: Cell | None, is_error: bool = False) -> None:
        """Tells the cell, if there is one, why its kernel has ended."""
        name, cause = kernel.explain_end()
        news = f"{cause}; {LOSS}"
        self.restart = "" if cause == REQUESTED else news
        self.is_restart_told = cell is not None and not cell.is_abandoned
        if cell and is_error:
            cell.footnote = ""
            cell.add(event("error", name=name, value=news, traceback=kernel.last_words()))
        elif cell:
            cell.warn(news)
        kernel.close()
        self.kernel = None

    def run(self, cell: Cell) -> None:
        if cell.own and not self.language.takes_variables:
            problem = f"a {self.language.name} cell cannot have variables of its own"
            raise Refusal(400, f"{problem}; give them when you create the sandbox")
        with self.turns.take(cell):
            cell.wait([], 0)
            if cell.is_abandoned:  # it has given up waiting for its turn
                return
            began = sharing.note_cell()
            self.run_in_turn(cell)
            sharing.note_cell(began)
        cell.finish()

    def run_in_turn(self, cell: Cell) -> None:
        if not self.kernel or not self.is_alive(self.kernel):
            try:
                self.kernel = self.start(cell.shared)
            except (OSError, RuntimeError) as error:  # the second is for a thread
                problem = f"the context's process could not be started: {error}"
                cell.add(event("error", name="ContextNotStarted", value=problem, traceback=""))
                return
        kernel = self.kernel
        if self.is_removed:  # while this cell waited
            kernel.kill(REQUESTED)
        kernel.count += 1
        cell.begin(kernel.count)
        if self.restart:
            cell.footnote = f"before this cell, {self.restart}"
            if not self.is_restart_told:
                cell.warn(cell.footnote)
            self.restart = ""

        try:
            kernel.run(cell)
        except Ended:
            self.bury(kernel, cell, is_error=True)
        except (ValueError, TypeError, KeyError, AttributeError):
            kernel.kill("the context's process sent a malformed message")
            self.bury(kernel, cell, is_error=True)
        else:
            if kernel.status is not None:
                self.bury(kernel, cell)
