"""Too few descriptors, a damaged file or a stalled client: at worst a clear error."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from conftest import engine
from harness import HOME, PATIENCE, children_of, statuses
from service import note_of, with_note


def test_run_with_too_few_descriptors(cloche):
    Path("given").write_text("text")
    flags = ["--in=given", "--out=out", "--", "cp", "given", "made"]
    assert cloche.run(*flags).returncode == 0  # and makes any snapshot
    snapshots = set(HOME.glob("images/*/snapshots/*"))

    for limit in [*range(6, 16), 34, 255, 256]:
        done = cloche.run(*flags, wrapper=["prlimit", f"--nofile={limit}"])
        if done.returncode == 0:
            break
        assert (done.returncode, b"open files" in done.stderr) == (125, True), done
    assert (limit, done.returncode, Path("out/made").read_text()) == (256, 0, "text")
    assert set(HOME.glob("images/*/snapshots/*")) == snapshots


def test_template_that_needs_more_descriptors_says_so_and_keeps_its_snapshot(gvisor):
    flags = ["--template=python", "--", "true"]
    assert gvisor.run(*flags).returncode == 0
    snapshots = {path: path.stat().st_ino for path in HOME.glob("images/*/snapshots/*/*.json")}

    done = gvisor.run(*flags, wrapper=["prlimit", "--nofile=256"])
    assert (done.returncode, b"may need 2048 open files" in done.stderr) == (125, True), done
    assert snapshots == {path: path.stat().st_ino for path in snapshots}
    assert gvisor.run(*flags, wrapper=["prlimit", "--nofile=2048"]).returncode == 0


def limit_descriptors(pid, most):
    """As the process's own user, since root may lack the capability to do it for another."""
    status = statuses()[pid]
    user, group = int(status["Uid"][0]), int(status["Gid"][0])
    words = ["prlimit", f"--pid={pid}", f"--nofile={most}:"]
    subprocess.run(words, user=user, group=group, cwd="/", check=True)


@pytest.mark.parametrize("program", ["cloche", "cloche-api", "cloche-monitor"])
def test_server_with_too_few_descriptors(serve, program):
    service = serve(engine("gvisor"))
    running, paused = with_note(service), with_note(service)
    service.output("pause", paused)
    pid = service.process.pid
    (pid,) = [pid] if program == "cloche" else children_of(pid, program)
    steps = [
        ("POST", "/sandboxes", {"templateID": "base"}),
        ("POST", f"/sandboxes/{running}/snapshots", {"name": "kept"}),
        ("POST", f"/sandboxes/{paused}/connect", {"timeout": 300}),
        ("POST", f"/sandboxes/{paused}/pause", {}),
    ]

    failures = 0
    for spare in range(1, 40):
        used = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
        free = [number for number in range(200) if number not in used]
        limit_descriptors(pid, free[spare])
        answers = [service.request(*step) for step in steps]
        limit_descriptors(pid, 1024)
        refusals = [body["message"] for status, body in answers if status not in range(200, 300)]
        print(spare, refusals)
        assert all("open files" in text or "paused already" in text for text in refusals)
        assert service.output("exec", running, "cat", "note") == "kept"
        failures += len(refusals)
        if not refusals:
            break
    service.stop()
    service.start()  # which sweeps what it had no descriptor to remove
    assert (failures > 0, refusals, note_of(service, paused)) == (True, [], "kept")


@pytest.mark.contract
def test_truncated_snapshot_is_refused_and_kept(service):
    sandbox = with_note(service)
    service.output("snapshot", "--name=kept", sandbox)
    service.output("exec", sandbox, "sh", "-c", "echo later > note")
    files = [path for path in service.home.glob("images/*/saved/**/*") if path.is_file()]
    assert files

    for path in filter(lambda path: path.stat().st_size, files):
        whole = path.rename(service.home / "whole")
        subprocess.run(["cp", "--archive", "--sparse=always", whole, path], check=True)
        os.truncate(path, path.stat().st_size // 2)
        for words in ["create", "kept"], ["rollback", sandbox, "kept"]:
            done = service.cloche.command(*words)
            assert (done.returncode, b"damaged" in done.stderr) == (125, True), (path, done)
        whole.replace(path)
    assert len(json.loads(service.output("ls", "--json"))) == 1
    assert note_of(service, sandbox) == "later"
    assert note_of(service, service.output("create", "kept")) == "kept"


@pytest.mark.tiers("container", "gvisor")
def test_stalled_clients_hold_up_nobody(serve, tier):
    service = serve(engine(tier))
    sandbox = with_note(service)
    key = f"Host: localhost\r\nX-API-Key: {service.env['E2B_API_KEY']}\r\n"
    halves = [
        "POST /sandb",
        f"POST /sandboxes/{sandbox}/pause HTTP/1.1\r\n{key}Content-Length: 9\r\n\r\n{{",
    ]

    with ExitStack() as stack:
        for half in halves:
            address = ("127.0.0.1", service.port)
            stack.enter_context(socket.create_connection(address, PATIENCE)).sendall(half.encode())
        deaf = stack.enter_context(service.cloche.background("exec", sandbox, "yes"))
        stack.callback(deaf.kill)
        assert deaf.stdout.readline() == b"y\n"

        assert service.output("exec", sandbox, "cat", "note") == "kept"
        service.output("pause", sandbox)
        assert note_of(service, sandbox) == "kept"
        service.output("rm", sandbox)
        service.stop()
