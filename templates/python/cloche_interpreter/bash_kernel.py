"""Runs cells in one bash. Each comes on descriptor 3 as a line of JSON, and is answered there.

Scripts end their shell in many ways: exit, exec, set -e, set -u, an interrupt. So the shell writes
down its state after each cell and when it exits, and the next shell starts from that. The shell
opens our files through /proc, which leaves all of its descriptors to the cells.
"""

import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import time
from typing import Any

FUNCTIONS = os.path.join(os.path.dirname(__file__), "bash_kernel.sh")
# On one line, so that bash numbers a cell's lines from 1. The redirections hide our commands from
# set -x, and undo a cell's "exec >file". "&& :" keeps set -e and an ERR trap from acting on eval's
# own status, and "builtin" keeps them in force within it. The inner loop takes a stray "break".
LOOP = (
    'while [[ $? = 0 ]] && cloche_wait; do builtin source "$cloche_cell_file"; '
    '{ for _ in once; do builtin set "-${cloche_options:--}" "$@"; '
    'builtin eval -- "$cloche_code" </dev/null >&50 2>&51 50>&- 51>&- && :; '
    "done; cloche_finish $?; } 50>&1 51>&2 >/dev/null 2>&1; done"
)
STATE_LOST = (
    "cloche: the shell ended by exec, by a signal or with an EXIT trap; the next cell has the "
    "variables, functions and folder from before this one\n"
)


def path_of(fd: int) -> str:
    return f"/proc/{os.getpid()}/fd/{fd}"


def rewrite(fd: int, data: bytes) -> None:
    with open(path_of(fd), "wb") as file:
        file.write(data)


def prelude(cell: dict[str, Any]) -> bytes:
    """Commands that undo the last cell's own variables, and set this one's and its code."""
    code = cell["code"].removeprefix("\ufeff")
    if code.count("\n") == code.count("\r\n"):
        code = code.replace("\r\n", "\n")
    lines = ['builtin eval "${cloche_undo-}"', "cloche_undo=", f"cloche_code={shlex.quote(code)}"]
    lines.append("builtin export -n cloche_code cloche_undo")  # in case of set -a
    if identity := cell["shared"].get("E2B_SANDBOX_ID"):  # a fork has another
        lines.append(f"builtin export E2B_SANDBOX_ID={shlex.quote(identity)}")
    for name, value in cell["own"].items():
        if name.isascii() and name.isidentifier():
            lines.append(f'cloche_undo+="builtin unset {name}; ${{{name}[*]@A}}\n"')
        lines.append(f"builtin export -- {shlex.quote(f'{name}={value}')}")
    return "\n".join(lines).replace("\0", "").encode(errors="replace")


class Shell:
    def __init__(self) -> None:
        self.cell_file, self.state_file = os.memfd_create("cell"), os.memfd_create("state")
        self.starts, self.start_end = os.pipe()
        self.replies, self.reply_end = os.pipe()
        self.state = b""
        self.process: subprocess.Popen[bytes] | None = None

        # These are the shell's to act on. Here they only end a wait for its reply.
        os.set_blocking(self.reply_end, False)
        signal.set_wakeup_fd(self.reply_end, warn_on_full_buffer=False)
        for number in signal.SIGCHLD, signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: None)

    def start(self) -> subprocess.Popen[bytes]:
        os.close(self.starts)  # with any start that the last shell left unread
        os.close(self.start_end)
        self.starts, self.start_end = os.pipe()
        while select.select([self.replies], [], [], 0)[0]:
            os.read(self.replies, 4096)
        rewrite(self.state_file, self.state)
        files = {
            "cell": self.cell_file,
            "state": self.state_file,
            "start": self.starts,
            "reply": self.reply_end,
        }
        script = "".join(f"cloche_{name}_file={path_of(fd)}; " for name, fd in files.items())
        script += f'source "$cloche_state_file" 2>/dev/null; builtin source {FUNCTIONS}; {LOOP}'
        process = subprocess.Popen(
            ["bash"], executable="/bin/bash", stdin=subprocess.PIPE, env={} if self.state else None
        )
        assert process.stdin
        with process.stdin:
            process.stdin.write(script.encode())
        return process

    def take_state(self) -> int | None:
        """The status at the end of what the shell has written down, unless that is incomplete."""
        with open(path_of(self.state_file), "rb") as file:
            state = file.read()
        end = re.search(rb"\n# status (\d+)\n\Z", state[-32:])
        if not end:
            return None
        self.state = state.removesuffix(end[0])
        os.ftruncate(self.state_file, 0)
        return int(end[1])

    def run(self, cell: dict[str, Any]) -> tuple[int, bool]:
        """The cell's status, and whether what it changed in the shell is kept."""
        if not self.process or self.process.poll() is not None:
            self.process = self.start()
        rewrite(self.cell_file, prelude(cell))
        os.write(self.start_end, b".")
        while b"." not in os.read(self.replies, 4096):
            if (status := self.process.poll()) is not None:
                return status if status >= 0 else 128 - status, self.take_state() is not None
        return self.take_state() or 0, True


def main() -> None:
    control, shell = socket.socket(fileno=3), Shell()

    def send(kind: str, **fields: object) -> None:
        event = json.dumps({"type": kind, **fields}, separators=(",", ":"))
        control.sendall(event.encode() + b"\n")

    for line in control.makefile("rb"):
        status, is_kept = shell.run(json.loads(line))
        if not is_kept:
            send("stderr", text=STATE_LOST, timestamp=time.time_ns())
        if status:
            traceback = f"The cell ended with exit status {status}."
            send("error", name="ExitStatus", value=str(status), traceback=traceback)
        send("done")


if __name__ == "__main__":
    main()
