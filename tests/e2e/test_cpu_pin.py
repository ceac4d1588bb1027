"""A gVisor sandbox with one CPU stays on one of the host's, while it works and that one is free."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import children_of, wait_until

ALL = frozenset(os.sched_getaffinity(0))
# It makes system calls until a line comes, and then waits.
WORK = "while :; do : </dev/null; done & echo up; read; kill $!; read"

pytestmark = pytest.mark.skipif(len(ALL) < 2, reason="the host has one CPU")


@contextmanager
def working(gvisor, *flags):
    """Gives the client, and the sentry's process id."""
    with gvisor.start(*flags, "--", "bash", "-c", WORK, stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"up\n"
        [keeper] = children_of(client.pid, "cloche-keeper")
        [sentry] = [
            pid
            for jail in children_of(keeper)
            for pid in children_of(jail)
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"runsc-sandbox\0")
        ]
        yield client, sentry


def placements(sentry):
    """The sets of CPUs of its threads, and of those that run the guest's code."""
    found, pending = set(), [sentry]
    while pending:
        for thread in Path(f"/proc/{pending.pop()}/task").glob("*"):
            with suppress(OSError):
                found.add(frozenset(os.sched_getaffinity(int(thread.name))))
                pending += (thread / "children").read_text().split()
    return found


def pinned_to(sentry):
    first, *others = placements(sentry)
    return first if len(first) == 1 and not others else None


def test_pinned_only_while_it_works_and_has_no_rival(gvisor):
    with working(gvisor) as (client, sentry):
        taken = wait_until(lambda: pinned_to(sentry), "one CPU")
        with subprocess.Popen(["sha256sum", "/dev/zero"]) as rival:
            try:
                os.sched_setaffinity(rival.pid, taken)
                wait_until(lambda: taken not in placements(sentry), "it to give way")
            finally:
                rival.kill()

        wait_until(lambda: pinned_to(sentry), "one CPU again")
        client.stdin.write(b"\n")
        client.stdin.flush()
        wait_until(lambda: placements(sentry) == {ALL}, "every CPU")


def test_two_cpus_are_never_pinned(gvisor):
    with working(gvisor, "--cpus=2") as (_, sentry):
        for _ in range(25):
            time.sleep(0.02)
            assert placements(sentry) == {ALL}
