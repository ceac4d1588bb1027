"""Keeps a cell, which is root, out of the way of commands, which are the sandbox's user's.

What a cell makes has that user's group, and the group may write to it. That serves commands that
are running already. Before the next one starts, envd makes the user its owner too: see
src/guest/envd/handover.h.
"""

import ctypes
import glob
import importlib
import os
import site
import sys
import time
from contextlib import suppress

HOME = "/home/user"  # the agent gives it to the sandbox's user, whoever that is
CELL_NOTE = "/run/cloche-cell"
PR_SET_DUMPABLE = 4


def become_cell() -> None:
    """For a kernel's process, before it runs anything."""
    home = os.stat(HOME)
    if os.getuid() != 0 or home.st_uid == 0:
        return
    os.setgroups([0, home.st_gid])
    os.setgid(home.st_gid)
    # The change of group has hidden its /proc, where the agent looks for files that it has mapped.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
    os.umask(0o002)
    # In a sticky folder, fs.protected_regular keeps even root from any file but the owner's.
    for folder in "/tmp", "/var/tmp", "/dev/shm":
        with suppress(OSError):
            os.chown(folder, home.st_uid, home.st_gid)
    # pip warns of a cache that is another user's, and does without it.
    os.environ.setdefault("PIP_CACHE_DIR", "/root/.cache/pip")


def note_cell(began_ns: int | None = None) -> int:
    """Tells envd that a cell may have made files. Call it before a cell, and after with the result.

    envd removes the note. Until then, its time is that at which the first such cell began.
    """
    with suppress(OSError):  # it is there already, or the disk is full
        os.close(os.open(CELL_NOTE, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if began_ns is not None:
            os.utime(CELL_NOTE, ns=(began_ns, began_ns))
    return time.time_ns()


def find_new_packages() -> None:
    """For a Python kernel, before each cell: sees what has been installed since it started."""
    own = site.getusersitepackages()
    if own not in sys.path and os.path.isdir(own):
        shared = [sys.path.index(path) for path in SHARED_SITES if path in sys.path]
        sys.path.insert(min(shared, default=len(sys.path)), own)
    # An editable install is a .pth file, and Python reads those only as it starts.
    for folder in own, SHARED_SITES[0]:
        with suppress(OSError):
            changed = os.stat(folder).st_mtime_ns
            if times_seen.get(folder) != changed:
                times_seen[folder] = changed
                for name in sorted(path_files(folder) - path_files_read):
                    path_files_read.add(name)
                    site.addpackage(folder, os.path.basename(name), None)
                importlib.invalidate_caches()


def path_files(folder: str) -> set[str]:
    return set(glob.glob(f"{folder}/*.pth"))


SHARED_SITES = site.getsitepackages()
path_files_read = path_files(SHARED_SITES[0])
times_seen: dict[str, int] = {}
