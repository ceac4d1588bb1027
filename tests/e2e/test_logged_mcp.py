"""The logs of the sandboxes of cloche mcp, with no server."""

import json
import os
import re
import signal
from hashlib import sha256
from pathlib import Path

import pytest
from harness import HOME, wait_until
from leftovers import only_keeper
from test_logged_commands import await_ending, endings, entries, results
from test_mcp import BASE, request
from test_mcp_results import session

LOOK = request(1, "run_command", command="true")


def next_id(mcp):
    for line in mcp.process.stderr:
        if found := re.search(rb"has the id (\w+)", line):
            return found[1].decode()
    raise AssertionError("it named no sandbox")


def lifecycle(name):
    changes = (each for each in entries(HOME, name) if each["event"] == "lifecycle")
    return [(each["change"], each.get("cause")) for each in changes]


def test_each_sandbox_has_its_own_log(cloche, monkeypatch):
    monkeypatch.setenv("SECRET", "canary-of-a-secret")
    Path("project").mkdir()
    for number in range(150):
        Path("project", str(number)).write_text("x")
    flags = (
        "--in=project",
        "--out=out",
        "--env=KEY=canary-value",
        f"--timeout={12 * cloche.slowdown}",  # in which the interpreter must start
    )
    with session(cloche, "--allow=api.test", "--secret=SECRET@api.test", *flags) as mcp:
        mcp.sh("echo made > made # canary-value canary-of-a-secret")
        name = next_id(mcp)
        mcp.sh("exit 3", fails=True)
        mcp.call("run_code", fails=True, code="1 / 0")
        mcp.sh("sleep 99", fails=True)
        mcp.call("write_file", path="/tmp/given", content="given")
        mcp.call("read_file", path="/tmp/given")
        mcp.sh("curl -sf http://denied.test", fails=True)
        mcp.call("start_command", command="exit 4")
        assert await_ending(HOME, name, "exit 4") == ("exit", 4)  # though nobody has polled it
        mcp.call("start_command", command="sleep 901")
        mcp.call("rollback", name="start")
        mcp.call("start_command", command="sleep 902")
        mcp.sh("true", sandbox="other")
        other = next_id(mcp)
        mcp.call("close_sandbox", sandbox="other")
        assert mcp.close()[0] == 0

    found, log = endings(HOME, name), entries(HOME, name)
    assert found.pop("curl -sf http://denied.test")[0] == "exit"
    assert found == {
        "echo made > made # [$KEY] [$SECRET]": ("exit", 0),
        "exit 3": ("exit", 3),
        "1 / 0": ("error", 1),
        "sleep 99": ("timeout", None),
        "read_file": ("exit", 0),
        "exit 4": ("exit", 4),
        "sleep 901": ("rollback", None),
        "sleep 902": ("end", None),
    }
    assert results(HOME, name)["1 / 0"]["error"] == "ZeroDivisionError"
    assert results(HOME, name)["sleep 99"]["duration_ms"] >= 3000
    files = [
        (each["event"], each["path"], each["sha256"])
        for each in log
        if "path" in each and "sha256" in each
    ]
    assert files[101:] == [
        ("artifact", "made", sha256(b"made\n").hexdigest()),
        ("input", "/tmp/given", sha256(b"given").hexdigest()),
        ("artifact", "/tmp/given", sha256(b"given").hexdigest()),
    ]
    assert [each["other_files"] for each in log if "other_files" in each] == [50]
    assert {each["target"] for each in log if each.get("verdict") == "deny"} == {"denied.test:80"}
    assert b"denied.test" in cloche.command("policy", "learn", name).stdout
    assert (log[0]["kind"], log[0]["name"]) == ("mcp", "default")
    assert "canary" not in json.dumps(log)
    assert lifecycle(name) == [("created", None), ("rolled_back", None), ("closed", "disconnected")]
    assert lifecycle(other) == [("created", None), ("closed", "closed")]
    assert endings(HOME, other) == {"true": ("exit", 0)}


@pytest.mark.parametrize("flags", [(), ("--receipt=receipt",)], ids=["own log", "task"])
def test_deaths_are_logged(container, flags):
    with session(container, BASE, *flags) as mcp:
        mcp.sh("true")
        name = next_id(mcp)
        os.kill(only_keeper(), signal.SIGKILL)
        wait_until(lambda: "has died" in json.dumps(mcp.ask(LOOK)), "the loss")
        assert lifecycle(name)[-1] == ("lost", "crashed")
        mcp.call("start_command", command="sleep 901")
        name = name if flags else next_id(mcp)
        mcp.process.kill()
    wait_until(lambda: lifecycle(name)[-1] == ("lost", "crashed"), "the end")
    assert endings(HOME, name)["sleep 901"] == ("end", None)
    wait_until(lambda: not [*HOME.glob("live/*")], "the sandbox to end")


def test_task_of_a_receipt_goes_once_it_is_old(container):
    def use(*flags):
        with session(container, BASE, *flags) as mcp:
            mcp.sh("true")
            name = next_id(mcp)
            assert mcp.close()[0] == 0
        return (HOME / "logs" / name).resolve()

    old, recent = use("--receipt=receipt"), use("--prompt=p")
    os.utime(old, (0, 0))
    with session(container, BASE) as mcp:
        mcp.sh("true")
        wait_until(lambda: not old.parent.exists(), "the sweep")
    assert container.command("task", "rm", recent.parent.name).returncode == 0
