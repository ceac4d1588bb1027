"""Starts kernels' processes. It has one thread, so it can fork, and all that the warm-up imported.

An order comes with descriptors. The first is a pipe, to which the zygote writes the process's
status when it has ended. The others become the process's 1, 2 and so on.
"""

import errno
import fcntl
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from . import memory, preload, python_kernel, server, sharing
from .cell import readable

MAX_ORDER_BYTES = 256 * 1024
MAX_ORDER_FDS = 5

preload.load()
HIDDEN_MODULES = preload.hide()
# What the warm interpreter leaves to each Python kernel. Before it, each page written is a fault.
before_python: list[Callable[[], None]] = []


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        os.write(2, os.fsencode(f"cloche: cannot {action}: {error.strerror}\n"))
        os._exit(1)


def become_kernel(order: dict[str, Any], fds: list[int]) -> NoReturn:
    try:
        if not order["argv"]:
            for step in before_python:
                step()
        os.setsid()
        memory.set_score(memory.TASK_SCORE)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        spares = [fcntl.fcntl(fd, fcntl.F_DUPFD, MAX_ORDER_FDS) for fd in fds]
        for fd in fds:
            os.close(fd)
        for target, fd in enumerate(spares, 1):
            os.dup2(fd, target)
            os.close(fd)
        with explained(f"enter {order['cwd']}"):
            os.chdir(order["cwd"])
        os.environ.update(order["env"])
        sharing.become_cell()
        if not order["argv"]:
            python_kernel.serve()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with explained(f"run {order['argv'][0]}"):
            os.execvp(order["argv"][0], order["argv"])
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(1)


def reap(fates: dict[int, int]) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with suppress(OSError), open(fates.pop(ended[0]), "wb", buffering=0) as fate:
                fate.write(b"%d" % os.waitstatus_to_exitcode(ended[1]))


def take_orders(link: socket.socket) -> NoReturn:
    fates: dict[int, int] = {}  # the pipes, by process id
    signals, signals_end = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(signals_end)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    os.dup2(1, 0)
    while True:
        if signals in readable([signals, link.fileno()], None):
            os.read(signals, 4096)
            reap(fates)
            continue
        order, fds, _, _ = socket.recv_fds(link, MAX_ORDER_BYTES, MAX_ORDER_FDS)
        if not order:
            os._exit(0)
        try:
            pid = os.fork()
        except OSError as error:
            pid = -(error.errno or errno.EAGAIN)
        if pid == 0:
            signal.set_wakeup_fd(-1)
            for fd in link.detach(), signals, signals_end, fds[0], *fates.values():
                os.close(fd)
            become_kernel(json.loads(order), fds[1:])
        if pid > 0:
            fates[pid] = fds.pop(0)
        for fd in fds:
            os.close(fd)
        link.send(b"%d" % pid)


def main() -> None:
    sys.modules.update(HIDDEN_MODULES)
    memory.set_score(memory.SERVICE_SCORE)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        theirs.close()
        take_orders(ours)
    ours.close()
    server.serve(socket.socket(fileno=0), theirs)
