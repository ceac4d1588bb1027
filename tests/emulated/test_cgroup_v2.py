"""Where sandboxes go in the unified hierarchy, for each kind of cgroup that the caller can be in.

pytest's own cgroup is like a login session's: systemd manages it, and it holds other processes.
"""

import dataclasses
import json
import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import HOME, PATIENCE, Cloche, children_of, output_of, wait_until
from leftovers import sandbox_cgroups

CGROUPS = Path("/sys/fs/cgroup")
SYSTEM = CGROUPS / "system.slice"
HIDE_SYSTEMD = "mount -t tmpfs none /run/systemd"
LIMITS = ["--memory", "96M", "--cpus", "0.5", "--pids", "16"]
# The container tier allows one more process, for the agent.
LIMIT_FILES = {"memory.max": str(96 << 20), "cpu.max": "50000 100000", "pids.max": "17"}


def system(*command):
    return subprocess.check_output(command, text=True, timeout=PATIENCE).strip()


def cgroup_of(pid):
    return CGROUPS / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")


def limits_of(cgroup):
    """Of its guest. The relay shares the limit on CPU time."""
    limits = {name: (cgroup / "guest" / name).read_text().strip() for name in LIMIT_FILES}
    assert (cgroup / "cpu.max").read_text().strip() == limits["cpu.max"]
    return limits


def keeper_of(process):
    (keeper,) = children_of(process.pid, "cloche-keeper")
    return keeper


def wrapped(cloche, *wrapper):
    """The same command, started by `wrapper`."""
    script = Path("wrapped").resolve()
    script.write_text(f'#!/bin/sh\nexec {shlex.join([*wrapper, str(cloche.program)])} "$@"\n')
    script.chmod(0o755)
    return dataclasses.replace(cloche, program=script)


def scope(delegate):
    return ["systemd-run", "--scope", "--quiet", "--collect", f"--property=Delegate={delegate}"]


@contextmanager
def limited_sandbox(cloche):
    """A running `cloche run` with LIMITS, and its sandbox's cgroup."""
    with cloche.start(*LIMITS, "--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n", process.stderr.read()
        guest, relay = sorted(map(cgroup_of, children_of(keeper_of(process))))
        assert (guest.name, relay) == ("guest", guest.parent / "relay")
        yield process, guest.parent


@contextmanager
def service(name, *command):
    """A running service with Delegate=yes, and its cgroup."""
    options = [f"--unit={name}", "--property=Delegate=yes", f"--setenv=CLOCHE_HOME={HOME}"]
    options.append("--setenv=CLOCHE_TEST_RUN")
    system("systemd-run", "--quiet", "--collect", *options, *command)
    try:
        yield SYSTEM / name
    finally:
        system("systemctl", "stop", name)


def test_doctor_reports_version_2(container):
    findings = json.loads(container.command("doctor", "--json").stdout)
    assert (findings["cgroup"], findings["ok"]) == (2, True)


def test_caller_in_a_shared_cgroup_gets_a_scope(container):
    ours = cgroup_of(os.getpid())
    with limited_sandbox(container) as (process, cgroup):
        unit = cgroup.parent
        assert system("systemctl", "show", "--value", "--property=Delegate", unit.name) == "yes"
        assert cgroup_of(keeper_of(process)) == unit / "cloche.host"
        assert limits_of(cgroup) == LIMIT_FILES
        assert cgroup_of(process.pid) == ours
        assert [entry for entry in ours.iterdir() if entry.is_dir()] == []
    wait_until(lambda: not unit.exists(), "the scope to go")


def test_caller_alone_in_a_delegated_unit_stays_in_it(container):
    unit = SYSTEM / "alone.scope"
    alone = wrapped(container, *scope("yes"), f"--unit={unit.name}")
    with limited_sandbox(alone) as (process, cgroup):
        assert cgroup.parent == unit
        assert cgroup_of(process.pid) == cgroup_of(keeper_of(process)) == unit / "cloche.host"
        assert limits_of(cgroup) == LIMIT_FILES
    wait_until(lambda: not unit.exists(), "the scope to go")


@pytest.mark.parametrize("delegate", ["yes", "no"])
def test_limits_outlast_a_reload_of_systemd(container, delegate):
    # A delegated sibling makes systemd offer every controller to all the units in the slice.
    with (
        service("sibling.service", "sleep", "infinity"),
        limited_sandbox(wrapped(container, *scope(delegate))) as (_, cgroup),
    ):
        system("systemctl", "daemon-reload")
        system("systemctl", "restart", "sibling.service")
        assert limits_of(cgroup) == LIMIT_FILES


@pytest.mark.parametrize("tier", ["container", "gvisor"])
def test_server_in_a_delegated_service_keeps_its_pool_there(tier):
    cloche = Cloche(tier)
    serve = [cloche.program, "serve", "--isolation", tier, "--pool=base=1", "--memory=96M"]
    with service("pool.service", *serve) as unit:
        cloche.wait_for_full_pools()
        (waiting,) = map(Path, sandbox_cgroups())
        assert waiting.parent == unit

        result = cloche.python("data = b'x' * (300 << 20)", "--memory", "96M")
        assert (result["ended_by"], result["started_from"]) == ("memory", "pool")

        cloche.wait_for_full_pools()
        result = cloche.python("data = b'x' * (10 << 20); print('held')", "--memory", "96M")
        assert (output_of(result), result["started_from"]) == ("held\n", "pool")
    assert not unit.exists()


def test_server_in_a_shared_cgroup_gets_a_scope_for_each_sandbox(container):
    with container.serve("base=2"):
        units = {Path(cgroup).parent for cgroup in sandbox_cgroups()}
        assert [unit.suffix for unit in units] == [".scope", ".scope"]
        result = container.sh("echo ran")
        assert (output_of(result), result["started_from"]) == ("ran\n", "pool")
    wait_until(lambda: not any(unit.exists() for unit in units), "the scopes to go")


def test_memory_limit_below_the_usage_is_refused(container):
    """Version 2 accepts such a limit, and kills to meet it."""
    with container.serve("base=1"), tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        (waiting,) = sandbox_cgroups()
        charge = f"echo 0 > {waiting}/guest/cgroup.procs; head -c 50M /dev/zero > {file.name}"
        system("sh", "-c", charge)  # as a large warm-up would
        done = container.run("--memory=16M", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"raise --memory" in done.stderr
    assert output_of(container.sh("echo ran", "--memory=16M")) == "ran\n"


@pytest.fixture
def crowded():
    """A cgroup as a container has it: ours to manage, with another process in it."""
    with service("crowded.service", "sleep", "infinity") as cgroup:
        wait_until((cgroup / "cgroup.procs").read_text, "the other process")
        yield cgroup


def without_systemd(cloche, cgroup):
    """The same command, started in `cgroup` on what looks like a host with another init."""
    script = f'{HIDE_SYSTEMD} && echo 0 > "$0/cgroup.procs" && exec "$@"'
    return wrapped(cloche, "unshare", "--mount", "sh", "-c", script, str(cgroup))


def make_room(cgroup):
    """Does what cloche asks for when its cgroup is shared."""
    leaf = cgroup / "cloche.host"
    leaf.mkdir()
    for pid in (cgroup / "cgroup.procs").read_text().split():
        (leaf / "cgroup.procs").write_text(pid)
    return leaf


def test_shared_cgroup_without_systemd_is_refused_and_the_fix_works(container, crowded):
    done = without_systemd(container, crowded).run("--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"move them to a child cgroup named cloche.host" in done.stderr

    with limited_sandbox(without_systemd(container, make_room(crowded))) as (_, cgroup):
        assert (cgroup.parent, limits_of(cgroup)) == (crowded, LIMIT_FILES)


def test_undelegated_unit_without_systemd_is_refused_and_the_fix_works(container):
    hidden = ["unshare", "--mount", "sh", "-c", f'{HIDE_SYSTEMD} && exec "$@"', "sh"]
    done = wrapped(container, *scope("no"), *hidden).run("--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"start cloche in a unit with Delegate=yes" in done.stderr

    assert output_of(wrapped(container, *scope("yes"), *hidden).sh("echo ran")) == "ran\n"


def test_missing_controller_is_refused_and_the_fix_works(container, crowded):
    make_room(crowded)
    (crowded / "cgroup.subtree_control").write_text("+memory +pids")
    (crowded / "own").mkdir()
    caller = without_systemd(container, crowded / "own")

    done = caller.run("--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"has not been given the cpu controller" in done.stderr

    (crowded / "cgroup.subtree_control").write_text("+cpu")
    assert output_of(caller.sh("echo ran")) == "ran\n"


def kill_caller_and_keeper(process):
    victims = [*children_of(process.pid), process.pid]
    for number in signal.SIGSTOP, signal.SIGKILL:  # or one would clean up after the others
        for pid in victims:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def test_cgroup_of_a_killed_keeper_goes_with_its_scope(container):
    with limited_sandbox(container) as (process, cgroup):
        kill_caller_and_keeper(process)
    wait_until(lambda: not cgroup.parent.exists(), "the scope to go")


def test_cgroup_of_a_killed_keeper_is_swept_by_the_next_run(container, crowded):
    caller = without_systemd(container, make_room(crowded))
    with limited_sandbox(caller) as (process, stale):
        kill_caller_and_keeper(process)
    wait_until(lambda: "populated 0" in (stale / "cgroup.events").read_text(), "the guest to die")

    with limited_sandbox(caller) as (_, live):
        assert stale.exists()
        assert output_of(caller.sh("echo ran")) == "ran\n"
        assert (stale.exists(), live.exists()) == (False, True)
