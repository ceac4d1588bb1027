"""SIGKILL for each of our processes during each step of a sandbox's life. The moment is drawn from
a seed, and CLOCHE_TEST_ROUNDS gives the number of seeds."""

import ctypes
import json
import os
import random
import signal
import threading
import time
from contextlib import ExitStack, suppress

import pytest
from conftest import FAST_TIERS, engine
from harness import PATIENCE, children_of

SYS_PIDFD_GETFD = 438
STEPS = {
    "create": ["create", "base"],
    "exec": ["exec", "ID", "true"],
    "pause": ["pause", "ID"],
    "resume": ["resume", "ID"],
    "snapshot": ["snapshot", "--name=later", "ID"],
    "fork": ["fork", "ID"],
    "rollback": ["rollback", "ID", "earlier"],
    "rm": ["rm", "ID"],
}
RUNNING, PAUSED, GONE = ("running", "new"), ("paused", "new"), None
BEFORE = {"resume": PAUSED}
AFTER = {"pause": PAUSED, "rollback": ("running", "old"), "rm": GONE}


def keepers(service):
    return children_of(service.process.pid, "cloche-keeper")


def kill(service, victim, client):
    """Keepers and guests come and go. The server and its API must be there to be hit."""
    pids = VICTIMS[victim](service, client)
    if victim in ("server", "api"):
        (pid,) = pids
        os.kill(pid, signal.SIGKILL)
        return
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


VICTIMS = {
    "client": lambda service, client: [client.pid],
    "server": lambda service, client: [service.process.pid],
    "api": lambda service, client: children_of(service.process.pid, "cloche-api"),
    "keeper": lambda service, client: keepers(service),
    "guest": lambda service, client: [pid for k in keepers(service) for pid in children_of(k)],
}


def make(service, note):
    sandbox = service.output("create", "base")
    service.output("exec", sandbox, "sh", "-c", f"echo {note} > note")
    return sandbox


def listed(service):
    return {item["sandboxID"]: item["state"] for item in json.loads(service.output("ls", "--json"))}


def look_at(service, sandbox):
    """Its state and its note. One whose guest was killed may take a moment to go."""
    service.cloche.command("exec", sandbox, "true")
    state = listed(service).get(sandbox)
    done = [
        service.cloche.command(*words)
        for words in (["resume", sandbox], ["exec", sandbox, "cat", "note"])
    ][-1]
    assert done.returncode == 0 or state != "paused", done
    return (state, done.stdout.decode().strip()) if done.returncode == 0 else GONE


def perform(service, step, victim=None, delay=0.0):
    """Returns how long it took. It must be done whole or, unless acknowledged, not at all."""
    sandbox = make(service, "new")
    if step == "resume":
        service.output("pause", sandbox)
    began = time.monotonic()
    with service.cloche.background(*(w.replace("ID", sandbox) for w in STEPS[step])) as client:
        time.sleep(delay)
        if victim:
            kill(service, victim, client)
        output, errors = client.communicate(timeout=PATIENCE)
    took = time.monotonic() - began
    if victim in ("server", "api"):
        service.process.wait(PATIENCE)
        service.start()

    print(step, victim, delay, client.returncode, errors)
    allowed = {AFTER.get(step, RUNNING)}
    takes_guests = victim in ("keeper", "guest")
    if client.returncode != 0:
        assert victim == "client" or (client.returncode, errors[:8]) == (125, b"cloche: ")
        allowed.add(BEFORE.get(step, RUNNING))
    # What runs dies with its keeper. What has been saved must not, until it has been resumed.
    is_saved = step == ("pause" if client.returncode == 0 else "resume")
    if takes_guests and not (is_saved and service.isolation != "container"):
        allowed.add(GONE)
    if takes_guests and service.isolation == "container":  # where a pause is no more than a freeze
        service.cloche.command("resume", sandbox)
    assert look_at(service, sandbox) in allowed

    if client.returncode == 0 and step == "fork" and not takes_guests:
        assert look_at(service, output.decode().strip()) == RUNNING
    if client.returncode == 0 and step == "create" and not takes_guests:
        assert output.decode().strip() in listed(service)
    if client.returncode == 0 and step == "snapshot":
        assert look_at(service, service.output("create", "later")) == RUNNING
    for each in listed(service):
        service.cloche.command("rm", each)
    return took


@pytest.mark.slow
@pytest.mark.tiers(*FAST_TIERS)
def test_nothing_acknowledged_is_lost(serve, tier, seed, monkeypatch):
    # The leak check has a process of its own at each exit, and hangs if that is killed.
    monkeypatch.setenv("ASAN_OPTIONS", os.environ["ASAN_OPTIONS"] + ":detect_leaks=0")
    service, draw = serve(engine(tier)), random.Random(seed)
    service.output("snapshot", "--name=earlier", make(service, "old"))
    for step in STEPS:
        if (step, tier) != ("fork", "container"):
            took = perform(service, step)
            for victim in VICTIMS:
                perform(service, step, victim, draw.uniform(0.1, 1) * took)
    # A client that was killed does not stop its request, which may have outrun the last removals.
    service.stop()
    service.start()
    assert look_at(service, service.output("create", "earlier")) == ("running", "old")


def test_server_starts_while_the_last_ones_api_is_still_ending(serve, container):
    """A killed process keeps its descriptors for as long as one of its threads waits for a disk.
    Here the test holds them in its place."""
    service = serve(container)
    sandbox = make(service, "new")
    (api,) = children_of(service.process.pid, "cloche-api")
    held, pidfd = ExitStack(), os.pidfd_open(api)
    held.callback(os.close, pidfd)
    for number in sorted(map(int, os.listdir(f"/proc/{api}/fd"))):
        if (copy := ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, pidfd, number, 0)) >= 0:
            held.callback(os.close, copy)
    service.process.kill()
    service.process.wait(PATIENCE)
    release = threading.Timer(2, held.close)
    release.start()
    try:
        service.start()
    finally:
        release.join()
    assert look_at(service, sandbox) == RUNNING
