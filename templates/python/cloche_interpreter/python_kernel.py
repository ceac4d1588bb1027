"""Runs cells in ipykernel's kernel and shell, with our spool in place of its sockets.

Over ZeroMQ, a cell crosses several threads in each process, which on gVisor takes longer than all
the rest of a short cell. So this file does the part of ipykernel's application: the event loop,
interrupts, the streams and the exit. What a cell does is up to ipykernel.
"""

import asyncio
import atexit
import contextvars
import ctypes
import functools
import gc
import io
import json
import logging
import os
import random
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from ipykernel.ipkernel import IPythonKernel
from jupyter_client.session import Session
from tornado.ioloop import IOLoop
from traitlets.config import Application, Config

from . import python_output, python_results, sharing
from .events import RESULT_MESSAGES, Fields, error_event, pages
from .pipe_kernel import DONE, EXITING
from .python_output import Channel
from .spool import Spool

LINK_FD, SPOOL_FD = 3, 4
MACHINE_ID = "/etc/machine-id"
# The items of one collection that a result's text shows. Jupyter shows 1,000, and E2B all of them.
MAX_SHOWN_ITEMS = 100_000
MAX_REMEMBERED_CHARACTERS = 10_000  # of one result, for %history -o

libc = ctypes.CDLL(None)


class SpoolSession(Session):
    """Turns the messages that ipykernel would publish into events."""

    channel: Channel
    has_error = False

    def send(self, stream: Any, message: Any, content: Any = None, *_: Any, **__: Any) -> Any:
        if isinstance(message, str):
            message = {"msg_type": message, "content": content}
        kind, content = message["msg_type"], message["content"]
        python_output.flush()
        if kind in RESULT_MESSAGES:
            is_main = kind == "execute_result"
            self.channel.send(python_results.result_event(content["data"], is_main))
        elif kind == "error":
            self.has_error = True
            self.channel.send([error_event(content)])
        return message


class Kernel(IPythonKernel):
    is_interruptible = was_interrupted = False
    awaited: asyncio.Future[Any] | None = None  # the task of a cell that has an await

    @contextmanager
    def _cancel_on_sigint(self, future: asyncio.Future[Any]) -> Iterator[None]:
        """ipykernel's could not stop such a cell while it computes, or sleeps without awaiting."""
        self.awaited = future
        try:
            yield
        finally:
            self.awaited = None

    def on_interrupt(self, *_: object) -> None:
        self.was_interrupted = True
        if self.awaited and not asyncio.current_task(self.awaited.get_loop()):
            self.awaited.get_loop().call_soon_threadsafe(self.awaited.cancel)
        elif self.is_interruptible:
            raise KeyboardInterrupt


def make_kernel(session: SpoolSession) -> Any:
    config = Config()
    config.HistoryManager.enabled = False  # on disk; In, Out and %history still work
    config.InteractiveShell.colors = "nocolor"
    config.PlainTextFormatter.max_seq_length = MAX_SHOWN_ITEMS
    with variables({"IPYTHONDIR": "/tmp/.cache/ipython"}):
        kernel = Kernel.instance(config=config, session=session, log=logging.getLogger(__name__))
    Application.instance(config=config).kernel = kernel  # where %matplotlib and %gui look
    kernel.io_loop = IOLoop.current()
    kernel.shell_channel_thread = SimpleNamespace(parent_thread=threading.main_thread())

    shell = kernel.shell
    shell._tee = lambda channel: nullcontext()  # it would keep all that is ever printed
    # An interrupted cell has lost its client, and a slow traceback could get its kernel killed.
    show = shell.showtraceback
    shell.showtraceback = lambda *args, **kwargs: kernel.was_interrupted or show(*args, **kwargs)
    sys.displayhook = shell.displayhook
    python_results.install(shell)
    shell.enable_matplotlib("inline")
    os.environ["MPLBACKEND"] = "agg"  # for its children
    pd.set_option("display.max_columns", 20)  # what it picks if it is imported in a notebook
    return kernel


@contextmanager
def variables(own: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in own}
    try:
        os.environ.update(own)
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def forget_output(shell: Any) -> None:
    """For %notebook and %history -o, IPython would keep every plot and result, past any %reset."""
    history = shell.history_manager
    history.outputs.clear()
    texts = history.output_hist_reprs
    if texts and len(texts[last := next(reversed(texts))]) > MAX_REMEMBERED_CHARACTERS:
        del texts[last]


def allow_asyncio_run(loop: asyncio.AbstractEventLoop) -> None:
    """Scripts end with asyncio.run(), which Jupyter refuses. Here the kernel's loop steps aside."""
    real_run = asyncio.run

    @functools.wraps(real_run)
    def run(*args: Any, **kwargs: Any) -> Any:
        if asyncio._get_running_loop() is not loop:
            return real_run(*args, **kwargs)
        asyncio._set_running_loop(None)
        try:
            return real_run(*args, **kwargs)
        finally:
            asyncio.set_event_loop(loop)
            asyncio._set_running_loop(loop)

    asyncio.run = run


def flush_files() -> None:
    for item in gc.get_objects():
        if isinstance(item, io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(Exception):
                item.flush()


def exit_as_python_does() -> NoReturn:
    """But without taking the preloaded libraries apart, whose objects are frozen."""
    with suppress(BaseException):
        flush_files()  # since a handler may never return
        atexit._run_exitfuncs()
        flush_files()
    os._exit(0)


class Runner:
    """Takes each cell from the socket, and runs it as a task of a loop that never stops."""

    def __init__(self, channel: Channel, loop: asyncio.AbstractEventLoop) -> None:
        self.channel, self.loop = channel, loop
        self.cells = channel.link.makefile("rb")
        self.session = SpoolSession(key=b"", username="cloche")
        self.session.channel = channel
        self.kernel = make_kernel(self.session)
        self.context = contextvars.copy_context()  # decimal's precision, say, outlasts a cell
        self.machine_id = b""
        self.shared: dict[str, str] = {}

    def take_cell(self) -> None:
        line = self.cells.readline()
        if not line:
            os._exit(0)
        self.task = self.loop.create_task(self.run(json.loads(line)), context=self.context)

    def follow_sandbox(self, shared: dict[str, str]) -> None:
        """A fork of the sandbox has another machine id, and other variables."""
        with suppress(OSError), io.FileIO(MACHINE_ID) as file:  # which makes the fewest calls
            if self.machine_id != (machine_id := file.read(64)):
                self.machine_id = machine_id
                random.seed()
                np.random.seed()
        os.environ.update({k: v for k, v in shared.items() if self.shared.get(k) != v})
        self.shared = shared

    async def execute(self, cell: Fields) -> None:
        kernel, session = self.kernel, self.session
        self.follow_sandbox(cell["shared"])
        sharing.find_new_packages()
        session.has_error = kernel.was_interrupted = False
        kernel.set_parent([], session.msg("execute_request", {"code": cell["code"]}))
        if signal.getsignal(signal.SIGINT) != kernel.on_interrupt:  # a cell may have replaced it
            signal.signal(signal.SIGINT, kernel.on_interrupt)
        with variables(cell["own"]):
            try:
                kernel.is_interruptible = True
                reply = await kernel.do_execute(cell["code"], silent=False)
            finally:
                kernel.is_interruptible = False
        forget_output(kernel.shell)
        for page in pages(reply):
            session.send(None, "display_data", {"data": page})
        if reply["status"] == "error" and not session.has_error:
            session.send(None, "error", reply)

    async def run(self, cell: Fields) -> None:
        self.channel.is_open = True
        try:
            await self.execute(cell)
        except BaseException as error:  # such as an interrupt that found IPython's own code
            trace = traceback.format_exception(error)
            content = {"ename": type(error).__name__, "evalue": error, "traceback": trace}
            self.channel.send([error_event(content)])
        python_output.flush()
        libc.fflush(None)
        if self.channel.uses_pipes:
            os._exit(0)
        self.channel.is_open = False
        if self.kernel.shell.exit_now:
            self.channel.uses_pipes = True  # from here on, output takes the pipes
            self.channel.link.sendall(EXITING)
            exit_as_python_does()
        self.channel.link.sendall(DONE)


def serve() -> NoReturn:
    signal.signal(signal.SIGINT, lambda *_: None)
    atexit._clear()  # those are the server's
    os.set_inheritable(LINK_FD, False)
    channel = Channel(socket.socket(fileno=LINK_FD), Spool(SPOOL_FD))
    os.close(SPOOL_FD)
    sys.argv[:], sys.path[0] = [""], ""
    python_output.redirect(channel)

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    allow_asyncio_run(loop)
    loop.add_reader(LINK_FD, Runner(channel, loop).take_cell)
    while True:
        with suppress(KeyboardInterrupt, SystemExit):  # a cell's task in the background raised it
            loop.run_forever()
