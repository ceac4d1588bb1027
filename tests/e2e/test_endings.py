"""Why a sandbox ended is known at once, and for a day. A snapshot can bring it back."""

import json
import os
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from e2b import NotFoundException, Sandbox
from harness import children_of, wait_until
from hogs import COMMAND
from own_logs import causes_logged, changes, logged
from service import note_of, with_note


def causes(service):
    listed = json.loads(service.output("ls", "--all", "--json"))
    return {item["sandboxID"]: item.get("cause") for item in listed}


def keeper(service):
    (pid,) = children_of(service.process.pid, "cloche-keeper")
    return pid


def expire(service, sandbox):
    service.request("POST", f"/sandboxes/{sandbox}/timeout", {"timeout": 1})


ENDS = {
    "rm": ("killed", lambda service, sandbox: service.output("rm", sandbox)),
    "timeout": ("expired", expire),
    "guest": (
        "crashed",
        lambda service, _: os.kill(children_of(keeper(service))[0], signal.SIGKILL),
    ),
    "keeper": ("crashed", lambda service, _: os.kill(keeper(service), signal.SIGKILL)),
    "SIGTERM": ("host stopped", lambda service, _: os.kill(keeper(service), signal.SIGTERM)),
}


@pytest.mark.quick
@pytest.mark.parametrize("how", ENDS)
def test_cause_is_told_and_rollback_brings_it_back(service, how):
    cause, end = ENDS[how]
    sandbox = with_note(service, "--env=A=set")
    service.output("snapshot", sandbox)
    assert causes(service)[sandbox] is None

    end(service, sandbox)
    # Nobody has asked after it, and the server looks by itself only every 15 seconds.
    wait_until(lambda: causes(service)[sandbox], "the cause", 8 * service.cloche.slowdown)
    assert causes(service)[sandbox] == cause
    assert cause in next(
        line for line in service.output("ls", "--all").splitlines() if sandbox in line
    )
    assert sandbox not in service.output("ls")
    status, answer = service.request("GET", f"/sandboxes/{sandbox}")
    assert (status, f"cause: {cause}" in answer["message"]) == (404, True)
    with pytest.raises(NotFoundException):
        Sandbox.connect(sandbox)

    wait_until(lambda: causes_logged(service.home, sandbox), "the log's end")
    assert causes_logged(service.home, sandbox) == [cause]
    assert len(logged(service.home, sandbox, "failure")) == (how in ("guest", "SIGTERM"))

    service.output("rollback", sandbox)
    assert changes(service.home, sandbox)[-1] == "rolled_back"
    assert (service.home / "live-logs" / sandbox).exists()
    assert (note_of(service, sandbox), causes(service)[sandbox]) == ("kept", None)
    assert service.output("exec", sandbox, "printenv", "A") == "set"


def test_sdk_is_told_the_cause_and_not_to_raise_its_timeout(service):
    sandbox = Sandbox.create("base", **service.patient)
    os.kill(children_of(keeper(service))[0], signal.SIGKILL)
    wait_until(lambda: causes(service)[sandbox.sandbox_id], "the cause")
    for call in lambda: sandbox.commands.run("true"), lambda: sandbox.files.read("x"):
        with pytest.raises(Exception, match="cause: crashed"):
            call()


@pytest.mark.skipif(
    time.clock_gettime(time.CLOCK_BOOTTIME) > 20 * 3600,
    reason="this host started too long ago for a cause from that time to be kept",
)
def test_sandbox_from_before_a_power_cut_has_that_cause(service):
    """Its keeper has noted nothing, and its socket is older than the host's boot."""
    sandbox = with_note(service)
    pid = keeper(service)
    service.stop()
    os.kill(pid, signal.SIGKILL)
    (socket,) = service.home.glob("live/*")
    os.utime(socket, (0, 0))
    service.start()
    assert wait_until(lambda: causes(service)[sandbox], "the cause", 30) == "host stopped"


def test_sandbox_whose_agent_dies_for_memory_has_that_cause(serve, container):
    """No task can bring that about, so the host turns the kernel's choice round."""
    service = serve(container)
    sandbox = with_note(service)
    (agent,) = {*children_of(keeper(service))} - {*children_of(keeper(service), "cloche-relay")}
    service.output("exec", sandbox, "true")
    Path(f"/proc/{agent}/oom_score_adj").write_text("1000")
    service.cloche.command(
        "exec", sandbox, "sh", "-c", f"echo 0 > /proc/$$/oom_score_adj; {COMMAND} & {COMMAND}"
    )
    assert wait_until(lambda: causes(service)[sandbox], "the cause", 30) == "memory"


def test_crash_after_an_earlier_kill_for_memory_is_a_crash(serve, container):
    service = serve(container)
    sandbox = with_note(service)
    assert service.cloche.command("exec", sandbox, "sh", "-c", COMMAND).returncode == 137
    time.sleep(4)
    os.kill(children_of(keeper(service))[0], signal.SIGKILL)
    assert wait_until(lambda: causes(service)[sandbox], "the cause", 30) == "crashed"


def test_cause_is_for_its_owner_and_for_a_day(serve, container):
    service = serve(container)
    sandbox, without_snapshot = with_note(service), with_note(service)
    service.output("snapshot", sandbox)
    service.output("rm", sandbox, without_snapshot)
    assert b"snapshot" in service.cloche.command("rollback", without_snapshot).stderr

    stranger = {"X_API_Key": service.output("key", "create", "onlooker")}
    assert "cause" not in service.request("GET", f"/sandboxes/{sandbox}", **stranger)[1]["message"]
    assert service.request("GET", "/cloche/v1/ended", **stranger) == (200, [])
    assert (
        service.request("POST", f"/cloche/v1/sandboxes/{sandbox}/rollback", {}, **stranger)[0]
        == 404
    )

    for hours, is_known in (23, True), (2, False):
        service.stop()
        with closing(sqlite3.connect(service.home / "state.db")) as db, db:
            db.execute(
                "UPDATE ended SET ended_ms = ended_ms - ? WHERE id = ?", (hours * 3600_000, sandbox)
            )
        service.start()
        wait_until(lambda known=is_known: (sandbox in causes(service)) == known, "the list", 30)
