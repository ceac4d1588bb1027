"""`cloche serve` and its pools."""

import dataclasses
import json
import operator
import os
import signal
import socket
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from harness import HOME, PATIENCE, children_of, default_tier, output_of, wait_until
from leftovers import traces
from service import Service


def test_run_takes_from_the_pool_and_the_pool_refills(cloche):
    with cloche.serve("base=2", "python=1"):
        tier = {"isolation": cloche.isolation, "engine": cloche.engine}
        assert cloche.status() == {
            "pools": [
                {"template": "base", **tier, "ready": 2, "size": 2},
                {"template": "python", **tier, "ready": 1, "size": 1},
            ],
            "sandboxes": 0,
        }
        for _ in range(2):
            result = cloche.code("import sys; print('pandas' in sys.modules)")
            assert (output_of(result), result["started_from"]) == ("True\n", "pool")
            cloche.wait_for_full_pools()


@pytest.mark.contract
def test_limits_are_applied_to_a_pooled_sandbox(cloche):
    with cloche.serve("base=2"):
        hog = cloche.python("data = b'x' * (300 << 20)", "--memory", "96M")
        # A guest with a kernel of its own has its size from its start.
        origin = {"container": "pool", "gvisor": "boot", "microvm": "snapshot"}[cloche.isolation]
        assert (hog["ended_by"], hog["started_from"]) == ("memory", origin)
        forks = cloche.sh("for _ in {1..9}; do sleep 9 & done", "--pids=4", "--timeout=3")
        assert ("pids" in forks["limits_reached"], forks["started_from"]) == (True, "pool")


@pytest.fixture
def pooled(gvisor, service_home, monkeypatch):
    flags = ["--pool=base=1"]
    with Service(gvisor, service_home, monkeypatch, flags, operator.call, None) as service:
        yield service


def test_sandbox_that_the_pool_readied_for_a_session_is_like_any_other(pooled):
    probe = (
        "id; pwd; umask; env | sort; nproc; grep -E '^(Cap|NoNew)' /proc/self/status;"
        "cut -d' ' -f2-4 /proc/mounts | sort; df --output=iused,used /tmp; pgrep -c envd;"
        "test $(hostname) = $(cat /etc/hostname) && md5sum /etc/ssl/certs/ca-certificates.crt"
    )

    def run(*flags):
        pooled.cloche.wait_for_full_pools()
        result = pooled.cloche.sh(probe, *flags)
        assert result["started_from"] == "pool"
        return output_of(result)

    def session():
        pooled.cloche.wait_for_full_pools()
        sandbox = pooled.output("create", "--pids=99", "base")
        pid = pooled.output("exec", sandbox, "--", "pgrep", "envd")
        return pid, pooled.output("exec", sandbox, "--", "sh", "-c", probe).replace(sandbox, "ID")

    plain_run, writable_run = run(), run("--writable")
    late_envd, plain_session = session()
    early_envd, readied_session = session()
    assert readied_session == plain_session
    assert int(early_envd) < int(late_envd)  # which follows the rehearsal of a run
    assert run() == plain_run
    session()
    assert run("--writable") == writable_run


def test_no_sandbox_serves_twice_and_an_empty_pool_is_no_error(cloche):
    script = "test ! -e /tmp/used && touch /tmp/used && hostname"
    with cloche.serve("base=2"), ThreadPoolExecutor(8) as threads:
        results = list(threads.map(cloche.sh, [script] * 24))
    assert len({output_of(result) for result in results}) == 24


def burst(cloche, count):
    """Has that many runs going at once, and returns where each was started from."""
    words = ["--json", "--", "head", "-n1"]
    with ExitStack() as stack:
        runs = [
            stack.enter_context(cloche.start(*words, stdin=subprocess.PIPE)) for _ in range(count)
        ]
        wait_until(lambda: cloche.status()["sandboxes"] >= count, "all to have begun")
        answers = [run.communicate(b"\n", timeout=PATIENCE)[0] for run in runs]
    return [json.loads(answer)["started_from"] for answer in answers]


def test_pool_follows_demand_between_its_floor_and_its_ceiling(container):
    def pool():
        return container.status()["pools"][0]

    with container.serve("base=0..3") as server:
        assert (pool()["size"], pool()["floor"], pool()["ceiling"]) == (0, 0, 3)
        assert "boot" in burst(container, 2)
        wait_until(lambda: burst(container, 8) and pool()["size"] == 3, "the pool to grow")
        container.wait_for_full_pools()
        assert b"3 of 3 (0 to 3, by demand)" in container.command("status").stdout
        assert burst(container, 3) == ["pool"] * 3

        wait_until(lambda: time.sleep(1) or pool()["size"] < 3, "the pool to shrink")
        wait_until(lambda: len(children_of(server.pid, "cloche-keeper")) < 3, "a keeper to go")


def test_pool_does_not_grow_into_the_last_of_the_hosts_memory(container):
    with container.serve("base=0..3", flags=["--min-free-memory=1000G"]):
        assert burst(container, 2) == ["boot"] * 2
        assert container.status()["pools"][0]["size"] == 0


def test_without_a_matching_pool_a_sandbox_is_started(container):
    with container.serve("base=1", "python=0"):
        assert container.code("pass")["started_from"] == "boot"
        # A pool of containers must never answer for the default tier.
        result = dataclasses.replace(container, isolation="auto").sh("true")
        assert (result["isolation"], result["started_from"] != "pool") == (default_tier(), True)
        assert container.sh("true")["started_from"] == "pool"


def test_killed_client_gives_its_sandbox_up(cloche):
    with cloche.serve("base=1"), cloche.start("--", "sh", "-c", "echo up; sleep 600") as client:
        assert client.stdout.readline() == b"up\n"
        assert cloche.status()["sandboxes"] == 1
        client.kill()
        wait_until(lambda: cloche.status()["sandboxes"] == 0, "the sandbox to go")


def test_stopped_server_has_cleaned_up(cloche):
    before = traces()
    with cloche.serve("base=3") as server:
        server.terminate()
        assert server.wait(PATIENCE) == 0
        assert traces() <= before
    assert not (HOME / "server.sock").exists()


def test_task_outlives_a_killed_server(cloche):
    script = "echo up; read -r word; echo $word"
    with (
        cloche.serve("base=2") as server,
        cloche.start("--", "sh", "-c", script, stdin=subprocess.PIPE) as client,
    ):
        assert client.stdout.readline() == b"up\n"
        server.kill()
        server.wait()
        assert client.communicate(b"still\n", timeout=PATIENCE) == (b"still\n", b"")
    # Its socket is still there, and is in nobody's way.
    assert cloche.status() is None
    assert cloche.sh("true")["started_from"] != "pool"
    with cloche.serve("base=1"):
        assert cloche.sh("true")["started_from"] == "pool"


@pytest.mark.contract
def test_pooled_sandbox_that_dies_is_replaced(cloche):
    with cloche.serve("base=1") as server:
        (keeper,) = children_of(server.pid, "cloche-keeper")
        os.kill(keeper, signal.SIGKILL)
        assert output_of(cloche.sh("echo fine")) == "fine\n"
        cloche.wait_for_full_pools()
        assert cloche.sh("true")["started_from"] == "pool"


def test_one_server_on_an_owner_only_socket(container):
    no_server = container.command("status")
    assert no_server.returncode == 125
    assert b"no server is running" in no_server.stderr

    with container.serve("base=1"):
        assert stat.S_IMODE((HOME / "server.sock").stat().st_mode) == 0o600
        assert b"1 of 1" in container.command("status").stdout
        second = container.command("serve")
        assert second.returncode == 125
        assert b"already running" in second.stderr


def test_server_shrugs_off_bad_clients(container, monkeypatch):
    with container.serve("base=1"):
        monkeypatch.chdir(HOME)  # the whole path may be too long for a socket's
        clients = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(8)]
        for client in clients:
            client.connect("server.sock")
        for client, junk in zip(clients, [b"x", bytes(64), b"\xff" * 200_000], strict=False):
            client.send(junk)
        assert container.sh("true")["started_from"] == "pool"
        for client in clients:  # the silent ones too are shown the door
            client.settimeout(PATIENCE)
            while client.recv(4096):
                pass
            client.close()
