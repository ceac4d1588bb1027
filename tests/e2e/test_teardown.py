"""However a run ends, nothing stays. The fixture in conftest.py checks that after every test."""

import os
import signal

import pytest
from harness import HOME, PATIENCE, children_of, output_of, wait_until
from leftovers import traces

pytestmark = pytest.mark.contract

LINGERER = "setsid sleep 600 & echo up; sleep 600"


def state_files():
    return {
        os.path.join(folder, name)
        for folder, subfolders, files in os.walk(HOME)
        if "rootfs" not in subfolders or not subfolders.remove("rootfs")
        for name in files + subfolders
    }


def test_gone_by_the_time_run_returns(cloche):
    for _ in range(2):  # one run makes any snapshot that is missing, and the next notes it as whole
        output_of(cloche.sh("true"))
    before = traces(), state_files()
    assert output_of(cloche.sh("setsid sleep 600 & echo done")) == "done\n"
    assert (traces() - before[0], state_files()) == (set(), before[1])


def test_gone_after_a_timeout(cloche):
    before = traces()
    assert cloche.sh(LINGERER, "--timeout", "0.5")["ended_by"] == "timeout"
    assert traces() <= before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_gone_by_the_time_an_interrupted_run_returns(cloche, number):
    before = traces()
    with cloche.start(
        "--", "bash", "-c", LINGERER, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        assert process.stdout.readline() == b"up\n"
        assert len(traces() - before) >= 3  # the control: a cgroup, a keeper and a guest
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number
        assert traces() <= before


def test_gone_after_sigkill_of_the_callers_process_group(cloche):
    before = traces()
    with cloche.start("--", "bash", "-c", LINGERER, start_new_session=True) as process:
        assert process.stdout.readline() == b"up\n"
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: traces() <= before, "teardown")


def test_gone_after_sigkill_during_the_start(cloche):
    before = traces()
    with cloche.start("--template", "python", "--", "sleep", "600") as process:
        wait_until(lambda: children_of(process.pid), "the keeper")
        process.kill()
        process.communicate(timeout=PATIENCE)  # the keeper holds standard error until it exits
        assert traces() <= before


def test_killed_keeper_takes_its_guest_along(cloche):
    with cloche.start("--", "bash", "-c", LINGERER) as process:
        assert process.stdout.readline() == b"up\n"
        os.kill(children_of(process.pid)[0], signal.SIGKILL)
        _, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == 125
        assert b"has gone" in stderr


def test_killed_guest_is_an_error_and_not_a_result(cloche):
    with cloche.start("--", "bash", "-c", LINGERER) as process:
        assert process.stdout.readline() == b"up\n"
        os.kill(children_of(children_of(process.pid)[0])[0], signal.SIGKILL)
        _, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == 125
        assert b"the guest stopped" in stderr


def test_killed_relay_takes_its_guest_along(cloche):
    with cloche.start("--", "bash", "-c", LINGERER) as process:
        assert process.stdout.readline() == b"up\n"
        (relay,) = children_of(children_of(process.pid)[0], "cloche-relay")
        os.kill(relay, signal.SIGKILL)
        _, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == 125
        assert b"relay has stopped" in stderr


def test_frozen_guest_is_halted_at_the_timeout(container):
    with container.start("--timeout", "2", "--out", "out", "--", "bash", "-c", LINGERER) as process:
        assert process.stdout.readline() == b"up\n"
        os.kill(children_of(children_of(process.pid)[0])[0], signal.SIGSTOP)
        _, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == 124
        assert b"files were lost" in stderr
