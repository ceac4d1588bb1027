"""Other sandboxes, each running a command in one of Cloche's own images if it takes an image."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from timing import Case

names = (f"bench-{os.getpid()}-{number}" for number in itertools.count())

# The font cache outlives each run, as it would in an image that someone had prepared with care.
ENV = {"PATH": "/usr/bin:/bin", "HOME": "/home/user", "MPLCONFIGDIR": "/home/user/.matplotlib"}
RERUN = """
import contextlib, io, runpy, sys
import matplotlib.pyplot
for _ in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(sys.argv[1], run_name="__main__")
    print(flush=True)
    matplotlib.pyplot.close("all")
"""


def find(program: str) -> str:
    path = shutil.which(program)
    if not path:
        raise SystemExit(f"{program} is missing; scripts/bench installs it")
    return path


def bundle(scratch: Path, rootfs: Path, work: Path | None, command: Sequence[str]) -> Path:
    mounts: list[dict[str, object]] = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
    ]
    if work:
        mounts.append(
            {"destination": "/home/user", "type": "bind", "source": str(work), "options": ["bind"]}
        )
    config = {
        "ociVersion": "1.0.2",
        "root": {"path": str(rootfs), "readonly": True},
        "process": {
            "args": list(command),
            "cwd": "/home/user",
            "env": [f"{name}={value}" for name, value in ENV.items()],
            "user": {"uid": 0, "gid": 0},
        },
        "mounts": mounts,
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
        },
    }
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def runsc(program: Path, folder: Path, *flags: str) -> Case:
    """Its own defaults, less the two things that would only slow it: a network and cgroups."""
    start = [str(program), f"--root={folder}/state", "--network=none", "--ignore-cgroups"]
    return Case(
        " ".join(["runsc", *flags]),
        lambda: [*start, *flags, "run", f"--bundle={folder}", next(names)],
    )


@contextmanager
def detached(start: Sequence[str], folder: Path, name: str) -> Iterator[None]:
    """A running container of that bundle. `start` is runsc with its flags."""
    quiet = subprocess.DEVNULL
    subprocess.run(
        [*start, "run", "--detach", f"--bundle={folder}", name],
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        check=True,
    )
    try:
        yield
    finally:
        subprocess.run([*start, "delete", "--force", name], check=True)


@contextmanager
def runsc_exec(program: Path, folder: Path) -> Iterator[Case]:
    """/bin/true, in a container of that bundle that is already running."""
    *start, _, _, name = runsc(program, folder).argv()
    with detached(start, folder, name):
        yield Case("runsc exec", lambda: [*start, "exec", name, "/bin/true"])


@contextmanager
def warm_rerun(
    program: Path, scratch: Path, rootfs: Path, work: Path, script: str
) -> Iterator[Case]:
    """The script again, in an interpreter that is running under runsc and has run it before."""
    argv = runsc(program, bundle(scratch, rootfs, work, ["python3", "-c", RERUN, script])).argv()
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as python:

        def rerun() -> None:
            assert python.stdin and python.stdout
            python.stdin.write(b"\n")
            if python.stdout.read(1) != b"\n":
                raise RuntimeError("the warm interpreter has stopped")

        yield Case("a warm rerun in runsc", list, action=rerun)


@contextmanager
def public_copy(program: Path) -> Iterator[Path]:
    """Without directfs, runsc runs as nobody, who cannot reach a program in root's home."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        if (program.parent / "gvisor-bin").exists():
            shutil.copytree(program.parent / "gvisor-bin", f"{folder}/gvisor-bin")
        yield Path(shutil.copy(program, folder))


def release_runsc_state(scratch: Path) -> None:
    """A current runsc leaves a namespace mounted in its state folder."""
    for mount in scratch.glob("*/state/null-netns"):
        subprocess.run(["umount", mount], check=False)


def runc(folder: Path) -> Case:
    start = [find("runc"), f"--root={folder}/runc-state"]
    return Case("runc", lambda: [*start, "run", f"--bundle={folder}", next(names)])


def bubblewrap(rootfs: Path, work: Path | None, command: Sequence[str]) -> Case:
    argv = [find("bwrap"), "--unshare-all", "--clearenv", "--ro-bind", str(rootfs), "/"]
    argv += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/home/user"]
    if work:
        argv += ["--bind", str(work), "/home/user"]
    for name, value in ENV.items():
        argv += ["--setenv", name, value]
    return Case("bubblewrap", lambda: [*argv, *command])


def sandbox_runtime(scratch: Path, command: Sequence[str]) -> Case:
    """Anthropic's `srt`, on the host's own files, with no domain allowed and nothing writable."""
    settings: dict[str, dict[str, list[str]]] = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    }
    (scratch / "srt.json").write_text(json.dumps(settings))
    argv = [find("srt"), f"--settings={scratch}/srt.json", *command]
    path = f"{os.environ['CLOCHE_BENCH_NODE']}:{os.environ['PATH']}"
    return Case("sandbox-runtime", lambda: argv, {"PATH": path})
