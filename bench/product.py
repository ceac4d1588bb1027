"""Cloche under measurement: its state folders, its server and its memory."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timing import Case

# Long enough for the last sandbox's teardown, which nothing reports, to have finished.
QUIET_SECONDS = 0.05
MEMORY_FIELDS = ("AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu")


def host_used_mib(fields: Iterable[str] = MEMORY_FIELDS) -> float:
    info = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(info[name].split()[0]) for name in fields) / 1024


@dataclass
class Cloche:
    program: Path
    home: Path

    @property
    def env(self) -> dict[str, str]:
        return {**os.environ, "CLOCHE_HOME": str(self.home)}

    def rootfs(self, template: str) -> Path:
        return (self.home / "templates" / template / "rootfs").resolve()

    def twin(self, scratch: Path) -> "Cloche":
        """The same images and snapshots in another state folder, which can have its own server."""
        home = Path(tempfile.mkdtemp(dir=scratch))
        parts = [self.home / "images", self.home / "templates", *self.home.glob("layers")]
        subprocess.run(["cp", "--archive", "--link", *parts, home], check=True)
        return Cloche(self.program, home)

    def case(self, name: str, tier: str, *args: str) -> Case:
        argv = [str(self.program), "run", "--isolation", tier, *args]
        return Case(name, lambda: argv, self.env)

    def status(self) -> Any:
        """None until there is a server."""
        argv = [str(self.program), "status", "--json"]
        done = subprocess.run(argv, env=self.env, capture_output=True, check=False)
        return json.loads(done.stdout) if done.returncode == 0 else None

    def pools_are_full(self, *, and_none_in_use: bool = False) -> bool:
        status = self.status()
        if not status or (and_none_in_use and status["sandboxes"] > 0):
            return False
        return all(pool["ready"] == pool["size"] for pool in status["pools"])

    def settle(self) -> None:
        """Waits until the server's pools are full and it has nothing else to do."""
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline:
            is_settled = self.pools_are_full(and_none_in_use=True)
            time.sleep(QUIET_SECONDS)
            if is_settled:
                return
        raise RuntimeError("the pool did not fill")

    @contextmanager
    def serve(self, tier: str, template: str, size: int | str, *flags: str) -> Iterator[int]:
        """Gives the server's process id."""
        argv = [str(self.program), "serve", f"--isolation={tier}", f"--pool={template}={size}"]
        with subprocess.Popen([*argv, *flags], env=self.env, stderr=subprocess.DEVNULL) as server:
            try:
                self.settle()
                yield server.pid
            finally:
                server.terminate()

    def idle_mib(self, tier: str, count: int) -> float:
        """What one more idle sandbox costs the whole host, its keeper and the kernel included."""

        def used_with(size: int) -> float:
            with self.serve(tier, "base", size):
                time.sleep(3)
                return host_used_mib()

        with_one = used_with(1)
        return (used_with(1 + count) - with_one) / count
