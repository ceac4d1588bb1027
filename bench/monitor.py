"""cloche-vmm against QEMU, each restoring the same guest on KVM. Prints one line of JSON.

    monitor.py BUILD_FOLDER STATE_FOLDER ROUNDS

Neither is jailed. The clock runs from the exec to the agent's answer to its first message.
"""

import fcntl
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from baselines import find
from timing import summarise

PROTOCOL = Path(__file__).parents[1] / "src/wire/protocol.h"  # describes the messages
(PROTOCOL_VERSION,) = map(int, re.findall(r"#define PROTOCOL_VERSION (\d+)", PROTOCOL.read_text()))
MSG_BOOT, MSG_WAKE, MSG_READY = 16, 17, 24
PATIENCE_SECONDS = 90

Restore = Callable[[socket.socket], AbstractContextManager[int]]


def text(value: str) -> bytes:
    return struct.pack("<I", len(value) + 1) + value.encode() + b"\0"


def send(channel: socket.socket, kind: int, body: bytes) -> None:
    channel.sendall(struct.pack("<3I", len(body), kind, 0) + body)


def await_ready(channel: socket.socket) -> None:
    ready = struct.pack("<4I", 4, MSG_READY, 0, PROTOCOL_VERSION)
    channel.settimeout(PATIENCE_SECONDS)
    if channel.recv(len(ready)) != ready:
        raise RuntimeError("the guest did not answer")


@contextmanager
def running(argv: list[str], fds: dict[int, int]) -> Iterator[int]:
    copies = {to: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for to, fd in fds.items()}
    actions = [(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in copies.items()]
    pid = os.posix_spawn(argv[0], argv, {}, file_actions=actions)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        for fd in copies.values():
            os.close(fd)


class Ours:
    """A snapshot that the product has made for this much --memory."""

    def __init__(self, build: Path, home: Path, memory: str, scratch: Path) -> None:
        env = {**os.environ, "CLOCHE_HOME": str(home), "CLOCHE_MICROVM_ENGINE": "kvm"}
        argv = [f"{build}/cloche", "run", "--isolation=microvm", f"--memory={memory}"]
        self.arguments = subprocess.check_output(
            [*argv, "--", "cat", "/proc/cmdline"], env=env, text=True
        ).strip()
        snapshots = (home / "templates/base/snapshots").glob("kvm-*")
        self.folder = max(snapshots, key=lambda path: path.stat().st_mtime_ns) / "state"
        self.ram_bytes = (self.folder / "memory").stat().st_size
        self.program = str(build / "cloche-vmm")
        self.own_disk = scratch / f"disk-{memory}"
        subprocess.run(
            ["cp", "--sparse=always", self.folder / "scratch", self.own_disk], check=True
        )

    @contextmanager
    def restore(self, channel: socket.socket) -> Iterator[int]:
        with ExitStack() as stack:
            ends = map(stack.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
            fds = {0: channel.fileno(), 4: list(ends)[1].fileno()}
            fds[3] = stack.enter_context(open("/dev/kvm", "r+b", 0)).fileno()
            fds[5] = stack.enter_context(self.own_disk.open("r+b", 0)).fileno()
            for fd, name in enumerate(["state", "memory", "working-set", "disk"], 6):
                fds[fd] = stack.enter_context((self.folder / name).open("rb", 0)).fileno()
            yield stack.enter_context(running([self.program, "restore"], fds))

    def own_mib(self, pid: int) -> float:
        """All its resident pages, shared ones too, outside the guest's RAM."""
        resident: dict[int, int] = {}
        ram = range(0)
        for words in map(str.split, Path(f"/proc/{pid}/smaps").read_text().splitlines()):
            if not words[0].endswith(":"):
                start = int(words[0].split("-")[0], 16)
                if words[-1].endswith("/memory") and int(words[2], 16) == 0:
                    ram = range(start, start + self.ram_bytes)
            elif words[0] == "Rss:":
                resident[start] = int(words[1])
        return sum(kib for start, kib in resident.items() if start not in ram) / 1024


class Qemu:
    """The same kernel, initramfs, disk and RAM, restored in the quickest way that QEMU has."""

    def __init__(self, build: Path, ours: Ours, scratch: Path) -> None:
        self.ours, self.scratch = ours, scratch
        parts = [build / "guest-kernel/modules.cpio", build / "cloche-initramfs.cpio"]
        (scratch / "initramfs").write_bytes(b"".join(part.read_bytes() for part in parts))
        boot = ["-kernel", f"{build}/guest-kernel/vmlinux", "-initrd", f"{scratch}/initramfs"]
        boot += ["-append", ours.arguments]
        subprocess.run(
            [find("mke2fs"), "-qt", "ext4", scratch / "disk", "1G"],
            check=True,
            stdout=subprocess.DEVNULL,
        )

        (channel, far_channel), (control, far_control) = socket.socketpair(), socket.socketpair()
        with running(self.argv("on", boot), {0: far_channel.fileno(), 3: far_control.fileno()}):
            limits = struct.pack("<3Q3I", 1 << 30, 1 << 30, 1 << 17, 1, 512, 0)
            no_template = 2 * (bytes(4) + 2 * text("")) + bytes(4)
            send(channel, MSG_BOOT, struct.pack("<I", PROTOCOL_VERSION) + no_template + limits)
            await_ready(channel)
            await_ready(channel)
            self.transfer(control, "migrate", os.O_WRONLY | os.O_CREAT)
            control.settimeout(PATIENCE_SECONDS)
            if not any(b'"completed"' in line for line in control.makefile("rb")):
                raise RuntimeError("QEMU did not save the guest")

    def argv(self, share: str, more: list[str]) -> list[str]:
        memory = f"id=ram,size={self.ours.ram_bytes},mem-path={self.scratch}/memory,share={share}"
        options = f"""
            -machine microvm,memory-backend=ram,pic=off,pit=off,rtc=on,isa-serial=on
            -accel kvm -cpu host -nodefaults -no-user-config -display none -no-reboot
            -serial file:{self.scratch}/console
            -global virtio-mmio.force-legacy=false
            -chardev socket,id=control,fd=3 -mon control,mode=control
            -chardev socket,id=channel,fd=0 -device virtio-serial-device,max_ports=2
            -device virtserialport,chardev=channel,nr=1 -device virtio-blk-device,drive=image
            -object memory-backend-file,{memory}
            -drive id=own,if=none,format=raw,file={self.scratch}/disk
            -device virtio-blk-device,drive=own
            -drive id=image,if=none,format=raw,readonly=on,file={self.ours.folder}/disk"""
        return [find("qemu-system-x86_64"), *options.split(), *more]

    def transfer(self, control: socket.socket, command: str, flags: int) -> None:
        settings = [{"capability": name, "state": True} for name in ("x-ignore-shared", "events")]
        commands: list[tuple[str, object]] = [
            ("qmp_capabilities", {}),
            ("migrate-set-capabilities", {"capabilities": settings}),
            ("getfd", {"fdname": "state"}),
            (command, {"uri": "fd:state"}),
        ]
        script = "".join(json.dumps({"execute": name, "arguments": it}) for name, it in commands)
        state = os.open(self.scratch / "state", flags)
        socket.send_fds(control, [script.encode()], [state])
        os.close(state)

    @contextmanager
    def restore(self, channel: socket.socket) -> Iterator[int]:
        control, far_control = socket.socketpair()
        self.transfer(control, "migrate-incoming", os.O_RDONLY)
        argv, fds = self.argv("off", ["-incoming", "defer"]), {0: channel.fileno()}
        with control, far_control, running(argv, {**fds, 3: far_control.fileno()}) as pid:
            yield pid


@contextmanager
def woken(restore: Restore) -> Iterator[tuple[int, float]]:
    """Gives the process, and the milliseconds that its guest took to answer."""
    channel, far_channel = socket.socketpair()
    with channel, far_channel:
        send(channel, MSG_WAKE, text("bench") + text(os.urandom(32).hex()))
        began = time.perf_counter()
        with restore(far_channel) as pid:
            await_ready(channel)
            yield pid, (time.perf_counter() - began) * 1000


def main() -> None:
    build, home, rounds = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])

    with tempfile.TemporaryDirectory(dir=home) as scratch:
        small, usual, large = (
            Ours(build, home, memory, Path(scratch)) for memory in ("256M", "1G", "4G")
        )
        cases: dict[str, Restore] = {
            "1G": usual.restore,
            "qemu": Qemu(build, usual, Path(scratch)).restore,
            "256M": small.restore,
            "4G": large.restore,
        }
        samples: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(1 + rounds):  # one warms up
            for name, restore in cases.items():
                with woken(restore) as (_, elapsed):
                    samples[name].append(elapsed)

        with woken(usual.restore) as (pid, _):
            own_mib = round(usual.own_mib(pid), 2)
    times = {name: asdict(summarise(found[1:])) for name, found in samples.items()}
    print(json.dumps({"times": times, "own_mib": own_mib}))


if __name__ == "__main__":
    main()
