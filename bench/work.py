"""Real work inside a long-lived sandbox, beside the same work in plain runsc and in bubblewrap."""

import json
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import baselines
import sessions
from product import Cloche
from setting import ROOT, Bench

JOBS = {
    "git_add": "git add of a source tree",
    "pip_install": "pip install",
    "test_suite": "a test suite",
    "c_build": "a C build",
}
HOME = "/home/user"
CPU_PERIOD_US = 100_000
Prefix = Sequence[str]  # of a command, which makes it run in a sandbox


def gather_inputs(scratch: Path) -> Path:
    folder = scratch / "work-inputs"
    folder.mkdir()
    subprocess.run(["git", "archive", "-o", folder / "source.tar", "HEAD"], cwd=ROOT, check=True)
    shutil.copy(ROOT / "bench/work.sh", folder)
    return folder


@contextmanager
def in_cloche(cloche: Cloche, inputs: Path) -> Iterator[Prefix]:
    with sessions.serving(cloche, "gvisor", "python"):
        program = str(cloche.program)
        name = subprocess.check_output([program, "create", "python"], env=cloche.env, text=True)
        for file in inputs.iterdir():
            copy = [program, "cp", str(file), f"{name.strip()}:{HOME}/{file.name}"]
            subprocess.run(copy, env=cloche.env, check=True)
        yield ["env", f"CLOCHE_HOME={cloche.home}", program, "exec", name.strip(), "--"]


@contextmanager
def in_runsc(runsc: Path, scratch: Path, rootfs: Path, inputs: Path) -> Iterator[Prefix]:
    """With one CPU, as a sandbox has, and its files on the overlay that runsc gives a root."""
    folder = baselines.bundle(scratch, rootfs, None, ["/bin/sleep", "3600"])
    config = json.loads((folder / "config.json").read_text())
    owner = (rootfs / HOME.lstrip("/")).stat()
    name = next(baselines.names)
    config["root"]["readonly"] = False
    config["process"]["user"] = {"uid": owner.st_uid, "gid": owner.st_gid}
    config["mounts"].append({"destination": "/mnt", "type": "bind", "source": str(inputs)})
    config["linux"]["cgroupsPath"] = name
    config["linux"]["resources"] = {"cpu": {"quota": CPU_PERIOD_US, "period": CPU_PERIOD_US}}
    (folder / "config.json").write_text(json.dumps(config))

    start = [str(runsc), f"--root={folder}/state", "--network=none"]
    with baselines.detached(start, folder, name):
        subprocess.run([*start, "exec", name, "cp", "-R", "/mnt/.", HOME], check=True)
        yield [*start, "exec", name]


def in_bubblewrap(rootfs: Path, inputs: Path) -> Prefix:
    """It needs no limit, since each job is one process at a time."""
    return baselines.bubblewrap(rootfs, inputs, ["--tmpfs", "/tmp"]).argv()


def do_job(prefix: Prefix, job: str) -> float:
    """Returns milliseconds, by the sandbox's own clock."""
    argv = [*prefix, "bash", f"{HOME}/work.sh", job]
    return int(subprocess.check_output(argv, stdin=subprocess.DEVNULL)) / 1000


def report(bench: Bench) -> None:
    inputs, rootfs = gather_inputs(bench.scratch), bench.alone.rootfs("python")
    with (
        in_cloche(bench.pooled, inputs) as ours,
        in_runsc(bench.runsc, bench.scratch, rootfs, inputs) as runsc,
    ):
        places = {"cloche": ours, "runsc": runsc, "bubblewrap": in_bubblewrap(rootfs, inputs)}
        for job, title in JOBS.items():
            steps: dict[str, sessions.Step] = {
                name: partial(do_job, prefix, job) for name, prefix in places.items()
            }
            times = sessions.in_turn(steps, max(1, bench.rounds // 12), 0.1)
            for baseline, target in ("runsc", 0.9), ("bubblewrap", None):
                bench.results.add_latency(
                    f"gvisor, {title}", times["cloche"], baseline, times[baseline], target
                )
