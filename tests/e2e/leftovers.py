"""What this run's sandboxes have on the host. Any other state folder's are none of its business."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import FIRST_JAIL_ID, HOME, OWN_MOUNT, statuses

CGROUPS = Path("/sys/fs/cgroup")
IS_V2 = (CGROUPS / "cgroup.controllers").exists()
HELPERS = (["cloche-keeper"], ["cloche-secrets"], ["cloche-api"])
NAME = f"cloche-test-{os.getpid()}"


def memberships(pid):
    """A process's cgroup in each hierarchy of version 1 that sandboxes use."""
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if {"memory", "cpu", "pids"} & {*controllers.split(",")}:
            yield CGROUPS / controllers / path.lstrip("/")


@contextmanager
def apart():
    """Marks all that this process starts from now on. On version 1 it also takes cgroups of its
    own, beneath which its sandboxes' then lie. On version 2 systemd decides where those go."""
    os.environ["CLOCHE_TEST_RUN"] = NAME
    outer = list(memberships("self"))
    for folder in outer:
        (folder / NAME).mkdir()
        (folder / NAME / "cgroup.procs").write_text("0")
    try:
        yield
    finally:
        for folder in outer:
            (folder / "cgroup.procs").write_text("0")
            for _ in range(100):
                with suppress(OSError):
                    for inner, _, _ in os.walk(folder / NAME, topdown=False):
                        os.rmdir(inner)
                    break
                time.sleep(0.1)


def has_our_mark(pid, processes):
    """A guest has an environment of its own, so its keeper answers for it."""
    is_orphan = True
    while pid in processes:
        if f"CLOCHE_TEST_RUN={NAME}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(
            b"\0"
        ):
            return True
        is_orphan &= processes[pid]["Name"] not in HELPERS
        pid = int(processes[pid]["PPid"][0])
    return is_orphan


def is_ours(pid, processes):
    with suppress(OSError):
        if IS_V2:
            return has_our_mark(pid, processes)
        return any(NAME in path.parts for path in memberships(pid))
    return False


def sandbox_cgroups():
    roots = [CGROUPS] if IS_V2 else memberships("self")
    folders = (Path(folder) for root in roots for folder, _, _ in os.walk(root))
    found = {str(folder) for folder in folders if folder.match("cloche-" + "[0-9a-f]" * 16)}
    processes = statuses() if found and IS_V2 else {}
    for pid, status in processes.items():
        if status["Name"] == ["cloche-keeper"] and not is_ours(pid, processes):
            with suppress(OSError):
                found -= {os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    return sorted(path for path in found if os.path.exists(path))


def sandbox_processes():
    """Our live helpers, and whatever runs under a jail's ids."""
    processes = statuses()
    return [
        f"{pid} {' '.join(status['Name'])}"
        for pid, status in processes.items()
        if "(zombie)" not in status["State"]
        and (status["Name"] in HELPERS or int(status["Uid"][0]) >= FIRST_JAIL_ID)
        and is_ours(pid, processes)
    ]


def only_keeper():
    (pid,) = (int(line.split()[0]) for line in sandbox_processes() if "keeper" in line)
    return pid


def loop_devices():
    """By the files behind them. All of this run's state folders lie beside HOME."""
    files = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with suppress(OSError):
            files.append(path.read_text().strip())
    return [file for file in files if file.startswith(f"{HOME.parent}/")]


def traces():
    """All that a sandbox could leave on the host."""
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    found = {*sandbox_cgroups(), *sandbox_processes(), *loop_devices()}
    return found | {mount for mount in mounts if OWN_MOUNT not in mount}
