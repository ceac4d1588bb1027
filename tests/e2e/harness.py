"""Drives the real programs from outside, and looks at the host to see what they left there."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import MappingProxyType

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CLOCHE_TEST_BUILD", ROOT / "build")).resolve()
# Holds the templates. Each process that runs tests has a state folder with links to them.
TEMPLATES = Path(os.environ.get("CLOCHE_TEST_HOME", ROOT / "build/test-home")).resolve()
HOME = TEMPLATES.parent / f"test-{os.getpid()}/state"
BASE_SNAPSHOTS = HOME / "templates/base/snapshots"
# Stretches every wait, for a host that is emulated.
SLOWDOWN = float(os.environ.get("CLOCHE_TEST_SLOWDOWN", "1"))
# Enough for a command that must first make the python template's snapshot under emulation.
PATIENCE = max(300, 120 * SLOWDOWN)
# In place of the default of 60 s. A test's own --timeout comes later, and so wins.
STRETCHED = ("--timeout", f"{60 * SLOWDOWN:.0f}") if SLOWDOWN > 1 else ()
ROUNDS = int(os.environ.get("CLOCHE_TEST_ROUNDS", "1"))  # of the tests that draw from a seed
RESULTS_LOST = 123

# The programs of the first release, and Debian 12's runsc, which that release accepted.
RELEASED = Path(os.environ.get("CLOCHE_TEST_RELEASED", "/nonexistent"))
OLD_RUNSC = str(RELEASED / "debian/usr/bin/runsc")
OWN_MOUNT = "made-by-a-test"
FIRST_JAIL_ID = 0x70000000
PNG_MAGIC = b"\x89PNG\r\n\x1a\n"


@dataclass(frozen=True)
class Cloche:
    """The command, set up for one tier and one runtime. Tests share these, so none can change."""

    isolation: str = "container"
    env: dict = field(default_factory=dict)
    program: Path = BUILD / "cloche"
    prefix: tuple = ()  # a program that becomes it, in other namespaces

    def __post_init__(self):
        object.__setattr__(self, "env", MappingProxyType(dict(self.env)))

    @property
    def engine(self):
        named = {"container": "jail", "gvisor": "runsc"}
        return named.get(self.isolation) or self.env["CLOCHE_MICROVM_ENGINE"]

    @property
    def slowdown(self):
        """Stretches the timeouts within which a task must get something done."""
        return SLOWDOWN * (4 if self.engine == "emulated" else 1)

    def copied_to(self, folder):
        """The same, from a copy of the installation that the test may change."""
        Path(folder).mkdir(exist_ok=True)
        for path in BUILD.glob("cloche*"):
            if path.is_file():
                shutil.copy(path, folder, follow_symlinks=False)
        for name in ("runsc", "guest-kernel"):
            Path(folder, name).symlink_to((BUILD / name).resolve())
        return replace(self, program=Path(folder, "cloche").resolve())

    def popen_options(self, options):
        env = {**os.environ, "CLOCHE_HOME": str(HOME), **self.env, **options.pop("env", {})}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": env, **options}

    def command(self, *args, wrapper=(), **options):
        """Any command, to its end. `wrapper` is a program that runs cloche in turn."""
        return subprocess.run(
            [*wrapper, *self.prefix, self.program, *args],
            timeout=PATIENCE,
            check=False,
            **self.popen_options(options),
        )

    @contextmanager
    def background(self, *args, **options):
        with subprocess.Popen(
            [*self.prefix, self.program, *args], **self.popen_options(options)
        ) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.wait(PATIENCE)

    def run(self, *args, **options):
        return self.command("run", "--isolation", self.isolation, *STRETCHED, *args, **options)

    def start(self, *args, **options):
        return self.background("run", "--isolation", self.isolation, *STRETCHED, *args, **options)

    def json(self, *args, **options):
        done = self.run("--json", *args, **options)
        result = json.loads(done.stdout)
        if done.returncode == RESULTS_LOST:
            assert result["exit_code"] == 0 and (result["truncated"] or result["withheld"])
        else:
            assert result["exit_code"] == done.returncode
        return result

    def sh(self, script, *flags, **options):
        return self.json(*flags, "--", "bash", "-c", script, **options)

    def python(self, source, *flags, **options):
        """A fresh interpreter in the base template."""
        return self.json(*flags, "--", "python3", "-c", source, **options)

    def code(self, source, *flags, **options):
        """The warm interpreter."""
        return self.json(*flags, "--code", "-", input=source.encode(), **options)

    def status(self):
        done = self.command("status", "--json")
        return json.loads(done.stdout) if done.returncode == 0 else None

    def wait_for_full_pools(self):
        def full():
            status = self.status()
            return status and all(pool["ready"] == pool["size"] for pool in status["pools"])

        wait_until(full, "the pools to fill")

    @contextmanager
    def serve(self, *pools, flags=()):
        flags = [*flags, *(f"--pool={pool}" for pool in pools)]
        with self.background("serve", "--isolation", self.isolation, *flags) as server:
            self.wait_for_full_pools()
            yield server


@cache
def why_no_kvm():
    """What doctor has against this host's KVM, or None. An empty state folder keeps that quick."""
    with tempfile.TemporaryDirectory() as empty:
        done = Cloche().command("doctor", "--json", env={"CLOCHE_HOME": empty})
    return json.loads(done.stdout)["kvm"].get("problem")


def default_tier():
    return "gvisor" if why_no_kvm() else "microvm"


def policy_file(**keys):
    """Writes one in the current folder, and returns the flag that names it."""
    with tempfile.NamedTemporaryFile("w", suffix=".json", dir=".", delete=False) as file:
        json.dump({"version": 1, **keys}, file)
    return f"--policy={file.name}"


def third_party(name):
    """One of the programs that scripts/test installs from conda-forge."""
    path = Path(os.environ.get("CLOCHE_TEST_PROGRAMS", "/nonexistent"), name)
    assert path.exists(), f"{name} is not installed; run the tests through scripts/test"
    return path


def output_of(result):
    """The standard output of a task that must have succeeded."""
    assert (result["exit_code"], result.get("error"), result.get("stderr")) == (0, None, ""), result
    return result["stdout"]


def wait_until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def children_of(pid, named=None):
    """The eldest comes first. Ids wrap around, so one below the parent's was given out later.

    This reads each process's own record: the kernel's list of children skips some when others exit.
    """
    children = [
        child
        for child, status in statuses().items()
        if status["PPid"] == [str(pid)] and named in (None, " ".join(status["Name"]))
    ]
    return sorted(children, key=lambda child: (child < pid, child))


def statuses():
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            lines = (line.split(":", 1) for line in (entry / "status").read_text().splitlines())
            found[int(entry.name)] = {name: value.split() for name, value in lines}
    return found


def signed(path):
    """The predicate of a receipt, unverified."""
    return json.loads(base64.b64decode(json.loads(Path(path).read_text())["payload"]))["predicate"]
