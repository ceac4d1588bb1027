"""cloche-api has no privilege, and one that has been taken over gains none from its monitor."""

import fcntl
import json
import operator
import os
import re
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from harness import BUILD, FIRST_JAIL_ID, PATIENCE, children_of, policy_file, wait_until
from probe import targets, without_landlock
from service import Service, as_operator, own_home, with_note

FOREIGN = "tied0123456789abcdef0123"  # as in tests/hostile/api.c
# From these the API learns how much memory is left, where Cloche runs in a container.
CONTAINER_MEMORY = "memory.max", "memory.stat", "memory/memory.limit_in_bytes", "memory/memory.stat"


def test_api_has_an_id_of_its_own_and_nothing_of_the_host(serve, container, monkeypatch):
    monkeypatch.setenv("SOME_SECRET", "for-the-proxy")
    service = serve(container)
    assert service.output("exec", with_note(service), "cat", "note") == "kept"
    (api,) = children_of(service.process.pid, "cloche-api")

    for thread in Path(f"/proc/{api}/task").iterdir():
        lines = (line.split(":", 1) for line in (thread / "status").read_text().splitlines())
        status = {name: value.split() for name, value in lines}
        (only_id,) = {int(number) for number in status["Uid"] + status["Gid"]}
        assert only_id != 0 and not 0 <= only_id - FIRST_JAIL_ID < 65536
        assert {int(status[f"Cap{kind}"][0], 16) for kind in ("Prm", "Eff", "Bnd", "Amb")} == {0}
        assert (status["Groups"], status["NoNewPrivs"], status["Seccomp"]) == ([], ["1"], ["2"])
    for path in service.home.glob("state.db*"):
        assert (path.stat().st_uid, path.stat().st_gid) == (0, only_id)

    root = Path(f"/proc/{api}/root")
    seen = {f"/{path.relative_to(root)}" for path in root.rglob("*") if not path.is_dir()}
    assert seen == {
        *(f"{service.home}/state.db{suffix}" for suffix in ("", "-wal", "-shm")),
        "/proc/meminfo",
        "/sys/devices/system/cpu/online",
        *(
            str(path)
            for name in CONTAINER_MEMORY
            if (path := Path("/sys/fs/cgroup", name)).exists()
        ),
    }
    assert b"for-the-proxy" in Path(f"/proc/{service.process.pid}/environ").read_bytes()
    assert b"for-the-proxy" not in Path(f"/proc/{api}/environ").read_bytes()


def test_operator_can_ask_for_another_tier_than_the_server_s(serve, gvisor):
    service = serve(gvisor)
    with_note(service, "--isolation=container")
    assert [item["isolation"] for item in json.loads(service.output("ls", "--json"))] == [
        "container"
    ]


def test_server_starts_afresh_when_only_its_database_was_deleted(container, monkeypatch):
    with own_home() as home, Service(container, home, monkeypatch, (), operator.call) as service:
        service.stop()
        assert (home / "state.db-wal").stat().st_size > 0
        (home / "state.db").unlink()
        service.start()
        assert service.output("exec", with_note(service), "cat", "note") == "kept"


@pytest.mark.parametrize("kernel", [None, without_landlock], ids=["as-is", "no-landlock"])
def test_api_that_has_been_taken_over_gains_nothing(kernel, gvisor, tmp_path):
    with (
        own_home() as home,
        targets() as aims,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as foreign,
    ):
        cloche = gvisor.copied_to(tmp_path / "installed")
        shutil.copy(BUILD / "tests/hostile-api", tmp_path / "installed/cloche-api")
        cloche = replace(cloche, env={**cloche.env, **aims.env, "CLOCHE_HOME": str(home)})
        grant = policy_file(secrets=[{"name": "K", "host": "api.test", "env": "GRANTED"}])
        task = cloche.command("task", "create", "--prompt=a prompt", grant).stdout.decode().strip()
        first_entry = (home / "tasks" / task / "log").read_bytes()
        assert cloche.command("key", "public").returncode == 0

        # What another client's sandbox has: a keeper's socket, and saved files that it holds.
        (home / "live").mkdir()
        folder = os.open(home / "live", os.O_PATH)
        foreign.bind(f"/proc/self/fd/{folder}/{FOREIGN}")
        os.close(folder)
        foreign.listen()
        foreign.setblocking(False)
        saved = (home / "templates/base").resolve() / "saved" / FOREIGN
        saved.mkdir(parents=True)
        (saved / "files").write_text("theirs")
        held = os.open(saved, os.O_RDONLY)
        fcntl.flock(held, fcntl.LOCK_SH)

        flags = ["--isolation=gvisor", "--pool=base=0", "--max-memory=2G"]
        flags.append(policy_file(allow=["api.test"]))
        with Path("log").open("wb") as log:
            env = {"CLOCHE_PROBE_TASK": task, "GRANTED": "the grant's value"}
            options = {"stdout": None, "stderr": log, "env": env}
            server = subprocess.Popen(
                [cloche.program, "serve", *flags],
                preexec_fn=kernel,
                **cloche.popen_options(options),
            )
        try:
            wait_until(
                lambda: server.poll() is not None or "probe end" in Path("log").read_text(),
                "the stand-in's report",
                3 * PATIENCE,
            )
        finally:
            server.terminate()
            server.wait(PATIENCE)
            os.close(held)

        report = Path("log").read_text()
        print(report)
        aims.assert_confined(report)
        outcomes = dict(re.findall(r"^api (\S+) (allowed|denied)", report, re.MULTILINE))
        allowed = {name for name, word in outcomes.items() if word == "allowed"}
        assert allowed == {name for name in outcomes if name.startswith("own-")}
        assert {"own-sandbox", "own-build", "own-request-66", "signing-key"} <= set(outcomes)
        assert (home / "authority-v1.pem").exists() and (home / "receipt-key-v1.pem").exists()

        with pytest.raises(BlockingIOError):
            foreign.accept()
        assert (saved / "files").read_text() == "theirs"
        log = (home / "tasks" / task / "log").read_bytes()
        assert log.startswith(first_entry)
        assert [json.loads(line)["event"] for line in log.splitlines()].count("task") == 1


@pytest.mark.parametrize("place", ["grant", "draft"])
def test_monitor_leaves_json_to_confined_children(serve, container, place, tmp_path):
    cloche = container.copied_to(tmp_path / "installed")
    shutil.copy(BUILD / "tests/hostile-cloche", cloche.program)
    with targets() as aims:
        service = serve(replace(cloche, env={**aims.env, "CLOCHE_PROBE_AT": place}))
        assert service.output("key", "public")
        status, task = service.request("POST", "/cloche/v1/tasks", {"prompt": "a prompt"})
        assert status == 201
        path = f"/cloche/v1/tasks/{task['taskID']}"
        assert service.request("GET", f"{path}/receipt")[1]["signatures"]
        assert as_operator(service.home, "DELETE", path) == (204, None)
        assert service.request("GET", path)[0] == 404
        aims.assert_confined(service.log.read_text(), has_folder=place == "grant")


def test_keeper_leaves_the_api_s_policy_to_a_confined_child(serve, container, tmp_path):
    cloche = container.copied_to(tmp_path / "installed")
    shutil.copy(BUILD / "tests/hostile-cloche-keeper", tmp_path / "installed/cloche-keeper")
    with targets() as aims:
        Path("trick").write_text(f"policy probe {aims.env['CLOCHE_PROBE']}")
        service = serve(replace(cloche, env={"CLOCHE_TRICK": str(tmp_path / "trick")}))
        assert (
            service.output("exec", with_note(service, "--allow=api.test"), "cat", "note") == "kept"
        )
        aims.assert_confined(service.log.read_text())
