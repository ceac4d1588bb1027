"""What tests/hostile/probe.c aims at, and the judge of its report."""

import ctypes
import errno
import os
import re
import shutil
import socket
import struct
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

LANDLOCK_CREATE_RULESET = 444


def without_landlock():
    """As a preexec_fn: to the program and all that it starts, the kernel seems to have none."""
    without_call(LANDLOCK_CREATE_RULESET)


def without_call(number):
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    steps = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, number),
        (give, 0, 0, 0x00050000 | errno.ENOSYS),
        (give, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    set_seccomp, filter_mode = 22, ctypes.c_ulong(2)
    assert ctypes.CDLL(None).prctl(set_seccomp, filter_mode, program) == 0


def outcomes(report):
    """Whether each attempt was allowed. The report may be mixed with other output."""
    text = report.decode(errors="replace") if isinstance(report, bytes) else report
    assert "probe end" in text, text
    found = re.findall(r"probe (\S+) (allowed|denied)", text)
    allowed = {name for name, word in found if word == "allowed"}
    return {name: name in allowed for name, _ in found}


@dataclass
class Targets:
    folder: Path
    env: dict  # for the stand-in

    def state(self):
        def facts(path):
            info = path.lstat()
            return info.st_mode, info.st_uid, info.st_size, info.st_ctime_ns

        return {path.name: facts(path) for path in self.folder.iterdir()}

    def __post_init__(self):
        self.before = self.state()

    def assert_confined(self, report, has_folder=False, but=()):
        """Only the controls were allowed, and perhaps those in `but`. Nothing has changed."""
        controls = {"own-pipe", "own-signal", *(("own-write", "own-read") if has_folder else ())}
        allowed = {name for name, worked in outcomes(report).items() if worked}
        assert allowed - set(but) == controls
        assert self.state() == self.before


@contextmanager
def targets(owner=0):
    """Files that all may read, two sockets and a process. They belong to the user `owner`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="probe-")))
        for name in ("canary", "victim"):
            (folder / name).write_text(name)
        shutil.copy("/bin/true", folder / "setuid")
        for address in (str(folder / "socket"), f"\0{folder}"):
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(address)
            listener.listen()
        for path in (folder, *folder.iterdir()):
            os.chown(path, owner, owner)
            path.chmod({folder.name: 0o755, "setuid": 0o4755}.get(path.name, 0o644))
        process = stack.enter_context(
            subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner, group=owner)
        )
        stack.callback(process.kill)
        yield Targets(folder, {"CLOCHE_PROBE": f"{folder}:{process.pid}"})
