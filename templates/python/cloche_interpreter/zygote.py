"""Starts kernels. It has one thread, so it can fork, and all that the warm-up imported."""

import json
import os
import signal
import socket
import traceback
from pathlib import Path
from typing import NoReturn

from . import memory, python_kernel, server

HERE = Path(__file__).parent
CONTROL_FD = 3
PROGRAMS = {
    "bash": ["bash", str(HERE / "bash_kernel.sh")],
    "javascript": ["node", str(HERE / "node_kernel.js")],
}
MAX_ORDER_BYTES = 128 * 1024


def become_kernel(order: dict[str, str], fds: list[int]) -> NoReturn:
    try:
        os.setsid()
        memory.set_score(memory.TASK_SCORE)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for target, fd in zip((CONTROL_FD, 1, 2), fds, strict=True):
            os.dup2(fd, target)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for fd in fds:
            os.close(fd)
        os.chdir(order["cwd"])
        os.environ.update(json.loads(order["env"]))
        if order["language"] == "python":
            python_kernel.serve(socket.socket(fileno=CONTROL_FD))
        else:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            program = PROGRAMS[order["language"]]
            os.execvp(program[0], program)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main() -> None:
    memory.set_score(memory.SERVICE_SCORE)
    os.dup2(1, CONTROL_FD)  # so that nothing else gets that number
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        theirs.close()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.dup2(1, 0)
        while True:
            order, fds, _, _ = socket.recv_fds(ours, MAX_ORDER_BYTES, 3)
            if not order:
                os._exit(0)
            try:
                pid = os.fork()
            except OSError:
                pid = -1
            if pid == 0:
                ours.close()
                become_kernel(json.loads(order), fds)
            for fd in fds:
                os.close(fd)
            ours.send(str(pid).encode())
    ours.close()
    server.serve(socket.socket(fileno=0), theirs)
