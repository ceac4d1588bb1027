"""Every long-lived sandbox has a log, task or no task."""

import os
import signal
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest
from conftest import engine
from e2b import Sandbox
from far import user_at
from harness import RELEASED, children_of, signed, wait_until
from own_logs import causes_logged, changes, logged
from released import create, upgrading
from service import Service, own_home

FLOOD = """
import socket
for number in range({count}):
    for port in 7000, 10000 + number:
        with socket.socket() as attempt:
            attempt.connect_ex(("203.0.113.9", port))
"""


@pytest.fixture
def host(cloche, serve, world):
    return serve(world.host(cloche), inside=world.inside)


@pytest.fixture
def alone(container, monkeypatch):
    """Starts a server in a state folder whose logs are all this test's."""
    with own_home() as home:
        yield lambda *flags: Service(container, home, monkeypatch, flags, lambda call: call())


def has_waited(entry):
    began, written = (
        datetime.fromisoformat(entry.get(k, entry["time"])) for k in ("first", "time")
    )
    return (written - began).total_seconds() > 0.79


def decisions(service, sandbox):
    """Without the entry that a connection gets of its own if its request takes 0.8 s to come."""
    entries = logged(service.home, sandbox, "network")
    read = {entry["target"] for entry in entries if "request" in entry}
    counts = Counter()
    for entry in entries:
        if entry["target"] in read and "request" not in entry and has_waited(entry):
            continue
        counts[entry["verdict"], entry["target"], entry.get("request")] += entry.get("count", 1)
    return counts


def test_log_tells_the_whole_life_and_anybody_with_the_key_can_check_it(saving_service):
    service = saving_service
    tasks = service.output("task", "ls", "--json")
    sandbox = Sandbox.create("base", metadata={"job": "a"}, **service.patient)
    name = sandbox.sandbox_id
    sandbox.set_timeout(500)
    service.request("PUT", f"/sandboxes/{name}/network", {"allowOut": ["api.test"]})
    Path("running").write_text(service.output("receipt", name))
    fork = service.output("fork", name)
    service.output("pause", name)
    service.output("resume", name)
    service.output("rm", name)

    first, *rest = logged(service.home, name)
    assert (first["event"], first["owner"], first["metadata"]) == (
        "sandbox",
        "default",
        {"job": "a"},
    )
    assert first["image"] == service.image_of("base").name
    assert [entry["change"] for entry in rest] == [
        *("created", "timeout_changed", "network_changed", "forked"),
        *("paused", "resumed", "killed"),
    ]
    assert (rest[3]["to"], logged(service.home, fork)[0]["from"]) == (fork, {"sandbox": name})
    assert service.output("task", "ls", "--json") == tasks

    with user_at(service, "default") as user:
        remote = user.output("receipt", name)
    with user_at(service, "stranger") as user:
        assert "no log of the sandbox" in user.refusal("receipt", name)
    service.stop()
    Path("ended").write_text(service.output("receipt", name))
    assert (Path("ended").read_text(), signed("ended")["sandbox"]) == (remote, name)
    assert signed("ended")["sandboxes"] == [first, *rest]
    for receipt in "running", "ended":
        said = service.output("verify", f"--log={service.home}/logs/{name}", receipt)
        assert f"the sandbox {name}" in said


def test_each_decision_is_logged_once_and_without_credentials(host):
    flags = ["--allow=api.test", "--allow=other.test", "--secret=KEY@other.test"]
    flags += ["--env=TOKEN=Canary-of-the-sandbox"]
    sandbox = host.output("create", *flags, "base", env={"KEY": "canary-of-the-secret"})
    script = """
        curl -sk https://api.test/unread
        curl -s 'http://api.test/one?canary=1' http://api.test/two
        curl -s https://other.test/$KEY/$TOKEN/$LATE
        curl -s http://denied.test; curl -s https://denied.test; curl -s http://$TOKEN.denied.test
        curl -s http://203.0.113.9:7000
        echo > /dev/udp/203.0.113.9/53
        true
    """
    host.output("exec", "--env=LATE=canary-of-the-command", sandbox, "bash", "-c", script)
    host.output("rm", sandbox)
    assert decisions(host, sandbox) == dict.fromkeys(
        [
            ("allow", "api.test:443", None),
            ("allow", "api.test:80", "GET /one"),
            ("allow", "api.test:80", "GET /two"),
            ("allow", "other.test:443", "GET /[placeholder]/[$TOKEN]/[$LATE]"),
            ("deny", "denied.test:80", None),
            ("deny", "denied.test:443", None),
            ("deny", "[$TOKEN].denied.test:80", None),
            ("deny", "203.0.113.9:7000", None),
            ("deny", "203.0.113.9:53", None),
        ],
        1,
    )
    assert "canary-" not in (host.home / "logs" / sandbox).read_text().lower()


@pytest.mark.tiers("container", "gvisor")
def test_sandbox_with_no_network_has_its_attempt_at_an_address_logged(host):
    sandbox = host.output("create", "base")
    assert host.cloche.command(
        "exec", sandbox, "bash", "-c", ": > /dev/tcp/203.0.113.9/7000"
    ).returncode
    host.output("rm", sandbox)
    assert decisions(host, sandbox) == {("deny", "203.0.113.9:7000", None): 1}


@pytest.mark.parametrize("in_task", [False, True])
def test_flood_of_denials_is_counted_and_stops_nothing(host, in_task):
    grant = ["--allow=api.test"]
    if in_task:
        task = host.output("task", "create", "--prompt=p", *grant)
        grant = [f"--task={task}"]
    sandbox = host.output("create", *grant, "base")
    host.output("exec", sandbox, "python3", "-c", FLOOD.format(count=300))
    assert host.output("exec", sandbox, "curl", "-s", "http://api.test") == "hello"
    host.output("rm", sandbox)

    counts = decisions(host, sandbox)
    assert (counts["deny", "203.0.113.9:7000", None], counts.total()) == (300, 601 + in_task)
    assert len(logged(host.home, sandbox, "network")) < 450
    assert causes_logged(host.home, sandbox) == ["killed"]
    if in_task:
        Path("receipt").write_text(host.output("receipt", sandbox))
        assert signed("receipt")["task"] == task
        host.output("task", "rm", task)
        assert host.cloche.command("gc").returncode == 0
        assert not (host.home / "logs" / sandbox).is_symlink()


def test_failed_create_and_an_end_while_the_server_was_away(alone):
    with alone() as service:
        sandbox = service.output("create", "base")
        service.output("snapshot", "--name=damaged", sandbox)
        (keeper,) = children_of(service.process.pid, "cloche-keeper")
        service.stop()
        os.kill(keeper, signal.SIGKILL)
        service.start()
        wait_until(lambda: causes_logged(service.home, sandbox), "the end")

        for path in service.home.glob("images/*/saved/*/*"):
            path.write_text("damaged")
        assert service.cloche.command("create", "damaged").returncode == 125
        (failed,) = {path.name for path in service.home.glob("logs/*")} - {sandbox}
        assert logged(service.home, failed)[-1]["error"]
        service.stop()
        service.start()
    assert changes(service.home, failed) == ["failed"]
    assert causes_logged(service.home, sandbox) == ["crashed"]
    assert [*service.home.glob("live-logs/*")] == []


def test_sweep_takes_the_oldest_of_the_largest_owner_and_never_a_live_log(alone):
    def plant(number, owner, days):
        path = service.home / "logs" / f"{number:020x}"
        path.write_text(f'{{"event":"sandbox","seq":0,"owner":"{owner}"}}\n'.ljust(100_000))
        os.utime(path, (0, time.time() - days * 86400))
        return path.name

    def left():
        return {path.name for path in service.home.glob("logs/*")}

    with alone("--log-age=60d", "--log-total=500K") as service:
        live = service.output("create", "base")
        service.stop()
        os.utime(service.home / "logs" / live, (0, 0))
        modest = plant(0, "modest", 59)
        plant(1, "modest", 61)
        floods = [plant(2 + days, "flooder", days) for days in range(9)]
        # With no server, and by the bounds that the last one had.
        assert service.cloche.command("gc").returncode == 0
        assert left() == {live, modest, *floods[:4]}

        plant(20, "flooder", 20)
        service.start()
        wait_until(lambda: left() == {live, modest, *floods[:4]}, "the server's sweep")


def test_operator_can_turn_own_logs_off_and_on_again(alone):
    with alone("--no-logs") as service:
        sandbox = service.output("create", "base")
        assert service.output("exec", sandbox, "echo", "hi") == "hi"
        assert b"--no-logs" in service.cloche.command("receipt", sandbox).stderr
        assert [*service.home.glob("logs/*")] == []
        service.stop()
        service.flags = ()
        service.start()
        assert logged(service.home, sandbox)[0]["late"]


def test_sandboxes_of_the_first_release_get_a_log(monkeypatch):
    with (
        own_home(RELEASED / "home") as home,
        upgrading(engine("container"), home, monkeypatch) as (service, to_today),
    ):
        running, paused = create(service.output), create(service.output)
        service.output("pause", "--files-only", paused)
        to_today()
        service.output("resume", paused)
        for sandbox in running, paused:
            service.output("exec", sandbox, "true")
            service.output("rm", sandbox)
            assert logged(home, sandbox)[0]["late"]
            assert len(logged(home, sandbox, "command")) == 1
        assert (changes(home, running), changes(home, paused)) == (
            ["killed"],
            ["resumed", "killed"],
        )
