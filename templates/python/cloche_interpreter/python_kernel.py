"""Runs cells in IPython, and turns what they show into E2B's results."""

import base64
import io
import json
import math
import os
import random
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import IPython.display
import numpy as np
import pandas as pd
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.figure import Figure
from PIL.Image import Image
from traitlets.config import Config

from . import charts
from .context import DONE, event

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}
MACHINE_ID = Path("/etc/machine-id")


class Channel:
    """To the server. An interrupt must not cut a line short."""

    def __init__(self, link: socket.socket) -> None:
        self.link, self.lock, self.pid = link, threading.RLock(), os.getpid()
        self.running = self.sending = self.interrupted = False

    def on_interrupt(self, *_: object) -> None:
        self.interrupted = self.sending
        if self.running and not self.sending:
            raise KeyboardInterrupt

    def send(self, kind: str, **fields: object) -> bool:
        """Only while a cell runs, and not from its child processes."""
        line = event(kind, **fields)
        with self.lock:
            if not self.running or os.getpid() != self.pid:
                return False
            self.sending = is_main = threading.current_thread() is threading.main_thread()
            self.link.sendall(line)
            self.sending = False
        if self.interrupted and is_main:
            self.on_interrupt()
        return True


channel: Channel


class Stream(io.TextIOWrapper):
    """Sends whole lines, in order with the results."""

    def __init__(self, fd: int, name: str) -> None:
        super().__init__(
            io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True
        )
        self.kind, self.unsent = name, ""

    def write(self, text: str) -> int:
        self.unsent += text
        if "\n" in text or "\r" in text or len(self.unsent) > 65536:
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self.unsent = self.unsent, ""
        # Between cells, a thread's words would only fill the pipe.
        if (
            text
            and not channel.send(self.kind, text=text, timestamp=time.time_ns())
            and os.getpid() != channel.pid
        ):
            super().write(text)


def plain(value: Any) -> Any:
    """What JSON can hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is pd.NaT or value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, str | int | float | None):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def send_result(bundle: dict[str, Any], is_main: bool) -> None:
    sys.stdout.flush()
    known = {FORMATS[mime]: plain(value) for mime, value in bundle.items() if mime in FORMATS}
    extra = {mime: plain(value) for mime, value in bundle.items() if mime not in FORMATS}
    channel.send("result", is_main_result=is_main, extra=extra, **known)


class MainResult(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def compute_format_data(self, result: Any) -> Any:
        bundle, metadata = super().compute_format_data(result)
        if isinstance(result, str):  # as E2B gives it, without quotes
            bundle["text/plain"] = result
        return bundle, metadata

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        send_result(format_dict, True)


class OtherResults(DisplayPublisher):
    def publish(self, data: Any, *_: Any, **__: Any) -> None:
        send_result(data, False)

    def clear_output(self, wait: bool = False) -> None:
        pass


class Shell(InteractiveShell):
    def enable_gui(self, gui: object = None) -> None:
        pass

    def _showtraceback(self, etype: Any, evalue: Any, stb: Any) -> None:
        sys.stdout.flush()
        channel.send("error", name=etype.__name__, value=str(evalue), traceback="\n".join(stb))

    def show_usage_error(self, exc: Any) -> None:
        self._showtraceback(type(exc), exc, [f"UsageError: {exc}"])


def extra_formats(value: object) -> dict[str, Any]:
    with suppress(Exception):  # a value is never lost for the sake of these
        if isinstance(value, Figure):
            return {"e2b/chart": charts.describe(value)}
        if isinstance(value, pd.DataFrame):
            return {"e2b/data": value.to_dict(orient="list")}
        if isinstance(value, dict | list):
            return {"application/json": json.loads(json.dumps(value, default=np.generic.item))}
    return {}


def make_shell() -> Any:
    config = Config()
    config.HistoryManager.enabled = False
    shell = Shell.instance(
        config=config,
        colors="nocolor",
        ipython_dir="/tmp/.cache/ipython",
        displayhook_class=MainResult,
        display_pub_class=OtherResults,
    )
    formatter = shell.display_formatter
    formatter.active_types = formatter.format_types
    for kind in Figure, pd.DataFrame, dict, list:
        formatter.mimebundle_formatter.for_type(kind, extra_formats)
    Image.show = lambda image, title=None: IPython.display.display(image)
    shell.enable_matplotlib("inline")
    os.environ["MPLBACKEND"] = "agg"  # for its children
    return shell


@contextmanager
def variables(own: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in own}
    os.environ.update(own)
    yield
    for name, value in before.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


def serve(link: socket.socket) -> None:
    global channel
    channel = Channel(link)
    os.set_inheritable(link.fileno(), False)
    signal.signal(signal.SIGINT, channel.on_interrupt)
    sys.argv[:], sys.path[0] = [""], ""
    sys.stdout, sys.stderr = Stream(1, "stdout"), Stream(2, "stderr")
    shell, identity = make_shell(), b""
    shared: dict[str, str] = {}

    for line in link.makefile("rb"):
        cell = json.loads(line)
        # A fork of the sandbox has another of both.
        if identity != (identity := MACHINE_ID.read_bytes()):
            random.seed()
            np.random.seed()
        os.environ.update({k: v for k, v in cell["shared"].items() if shared.get(k) != v})
        shared = cell["shared"]
        with suppress(KeyboardInterrupt):
            channel.running = True
            try:
                with variables(cell["own"]):
                    shell.run_cell(cell["code"], store_history=True)
                sys.stdout.flush()
                sys.stderr.flush()
            except Exception as error:
                channel.send(
                    "error",
                    name=type(error).__name__,
                    value=str(error),
                    traceback=traceback.format_exc(),
                )
            finally:
                channel.running = False
        with channel.lock:
            channel.running = False
            link.sendall(DONE)
