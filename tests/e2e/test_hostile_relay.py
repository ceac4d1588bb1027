"""A keeper's jailed half that has been taken over (tests/hostile/relay.c) gains nothing by it."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import probe
import pytest
from harness import (
    BASE_SNAPSHOTS,
    BUILD,
    FIRST_JAIL_ID,
    PATIENCE,
    SLOWDOWN,
    children_of,
    output_of,
    wait_until,
)
from service import note_of, with_note

# As in keeper/relay_protocol.h. The last two are an order, and no packet at all.
NAMES = "ready shed-done answered finished connect refused unlisted dials-closed lost"
REQUESTS = {name: 32 + index for index, name in enumerate(NAMES.split())} | {"call": 2, "none": 99}
BROKEN = "the guest broke the protocol"


@pytest.fixture
def taken_over(cloche, tmp_path):
    """Given the words of a trick, returns the command whose relays play it."""
    copy = cloche.copied_to(tmp_path / "installed")
    shutil.copy(BUILD / "tests/hostile-cloche-keeper", tmp_path / "installed/cloche-keeper")

    def playing(*words):
        file = tmp_path / f"trick-{hash(words)}"
        file.write_text(" ".join(map(str, words)))
        return replace(copy, env=copy.env | {"CLOCHE_TRICK": str(file)})

    before = set(BASE_SNAPSHOTS.glob("*"))
    yield playing
    for made in set(BASE_SNAPSHOTS.glob("*")) - before:  # they would crowd out the others
        shutil.rmtree(made)


def each(function, names):
    with ThreadPoolExecutor(6) as threads:
        return dict(zip(names, threads.map(function, names), strict=True))


def relay_of(keeper):
    (pid,) = children_of(keeper, "cloche-relay")
    return pid


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.contract
def test_relay_is_jailed_and_alone_holds_the_channel(cloche):
    with cloche.start("--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        (keeper,) = children_of(process.pid, "cloche-keeper")
        relay = Path(f"/proc/{relay_of(keeper)}")
        status = dict(re.findall(r"(\w+):\s*(.*)", (relay / "status").read_text()))
        assert min(map(int, status["Uid"].split() + status["Gid"].split())) >= FIRST_JAIL_ID
        assert {int(status[f"Cap{kind}"], 16) for kind in ("Prm", "Eff", "Bnd", "Amb")} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert os.listdir(relay / "root") == []

        def held_by(folder):
            return {os.readlink(fd) for fd in (folder / "fd").iterdir()}

        assert {name.split(":")[0] for name in held_by(relay)} == {"socket", "pipe"}
        assert os.readlink(relay / "fd/1") not in held_by(Path(f"/proc/{keeper}"))


@pytest.mark.tiers("container")
def test_it_reaches_nothing_of_the_host(taken_over):
    with probe.targets() as aims:
        hostile = taken_over("serving", "probe", aims.env["CLOCHE_PROBE"])
        for options in {}, {"preexec_fn": probe.without_landlock}:
            report = output_of(hostile.json("--", "echo", "ran", **options))
            assert {name for name, worked in probe.outcomes(report).items() if worked} == set()
            assert aims.state() == aims.before
            # The link, the channel, the log and three lanes.
            assert "descriptors 6\nvariable ''\npasses 0\nsocket 0\n" in report
            assert 0 < int(re.search(r"hoard (\d+)", report)[1]) < 5000
            assert report.endswith("ran\n")  # what it may do still works


@pytest.mark.tiers("container")
def test_every_request_before_the_claim_ends_the_sandbox(taken_over):
    def attempt(name):
        return taken_over("starting", "request", REQUESTS[name]).json("--", "echo", "ran")

    assert output_of(taken_over("never").json("--", "echo", "ran")) == "ran\n"
    for name, result in each(attempt, REQUESTS).items():
        assert (result["exit_code"], result.get("stdout", "")) == (125, ""), name
        assert ("forged" if name == "lost" else BROKEN) in result["error"], name


@pytest.mark.tiers("container")
def test_during_a_call_it_may_ask_only_what_a_guest_may(taken_over):
    def attempt(name):
        return taken_over("serving", "request", REQUESTS[name]).json("--", "echo", "ran")

    results = each(attempt, [name for name in REQUESTS if name != "answered"])
    for name in "connect", "refused", "unlisted":
        assert output_of(results.pop(name)) == "ran\n", name
    assert "memory" not in results["lost"]["error"]
    for name, result in results.items():
        assert result["exit_code"] == 125, name
        assert ("forged" if name == "lost" else BROKEN) in result["error"], name

    # It may answer in the guest's place, but that does not let the command run on.
    hostile = taken_over("serving", "request", REQUESTS["answered"])
    assert "stopped answering" in hostile.json("--", "sleep", "600")["error"]


@pytest.mark.tiers("container")
def test_no_request_undoes_a_timeout(taken_over):
    def attempt(name):
        hostile = taken_over("halted", "request", REQUESTS[name])
        return hostile.json("--timeout=0.1", "--", "sleep", "600")

    for name, result in each(attempt, REQUESTS).items():
        assert (result["exit_code"], result["ended_by"]) == (124, "timeout"), name


@pytest.mark.tiers("container")
def test_requests_of_a_paused_sandbox(taken_over, serve):
    hostile = taken_over()
    service = serve(hostile)
    sandboxes = {}
    for name, number in REQUESTS.items():
        Path(hostile.env["CLOCHE_TRICK"]).write_text(f"parked request {number}")
        sandboxes[name] = with_note(service)
        service.output("pause", sandboxes[name])
    harmless = [sandboxes.pop(name) for name in ("unlisted", "dials-closed")]

    def keepers():
        return children_of(service.process.pid, "cloche-keeper")

    wait_until(lambda: len(keepers()) == len(harmless), "the others' ends", 30 * SLOWDOWN)
    assert [note_of(service, sandbox) for sandbox in harmless] == ["kept", "kept"]
    for name, sandbox in sandboxes.items():
        assert service.cloche.command("resume", sandbox).returncode != 0, name


@pytest.mark.contract
def test_it_does_not_outlive_the_deadline(taken_over):
    def attempt(trick):
        flags = ["--timeout=0.5", "--max-output=1M"]
        return taken_over("serving", trick).json(*flags, "--", "sleep", "600")

    assert output_of(taken_over("never").json("--", "echo", "ran")) == "ran\n"
    results = each(attempt, ["silence", "spin", "request-flood", "keep-lanes", "output-flood"])
    for trick in "silence", "spin", "request-flood":
        assert results[trick]["ended_by"] == "timeout", trick
    assert len(results["output-flood"].get("stdout", "")) <= 1 << 20
    assert BROKEN in results["output-flood"]["error"]
    assert results["keep-lanes"]["exit_code"] == 0  # a guest could have said that too


@pytest.mark.tiers("container")
def test_it_shares_the_guests_cpu_time(taken_over):
    with taken_over("serving", "spin").start("--cpus=0.1", "--", "true") as process:
        assert process.stdout.readline() == b"spinning\n"
        relay = relay_of(*children_of(process.pid, "cloche-keeper"))
        began, used = time.monotonic(), cpu_seconds(relay)
        time.sleep(1)
        assert 0 < (cpu_seconds(relay) - used) / (time.monotonic() - began) < 0.15


@pytest.mark.tiers("container")
def test_it_gets_no_more_memory_than_the_guest(taken_over):
    def taking(mebibytes):
        return taken_over("serving", "memory", mebibytes).json("--memory=128M", "--", "echo", "ran")

    assert output_of(taking(80)) == "ran\n"
    assert taking(160)["ended_by"] == "memory"


@pytest.mark.tiers("container")
def test_sandbox_ends_with_its_relay(service):
    sandbox = with_note(service)
    os.kill(relay_of(*children_of(service.process.pid, "cloche-keeper")), signal.SIGKILL)

    def cause():
        listed = json.loads(service.output("ls", "--all", "--json"))
        return next(item.get("cause") for item in listed if item["sandboxID"] == sandbox)

    assert wait_until(cause, "its end") == "crashed"


def test_a_sessions_socket_takes_no_path_and_no_stray_descriptor(gvisor, serve, tmp_path):
    dial, save_to_path, resume, done, labels, save = 32, 35, 37, 39, 40, 41
    service = serve(gvisor)
    sandbox = with_note(service)
    (live,) = service.home.glob("live/*")
    saved = (service.home / "templates/base").resolve() / "saved"
    for folder in saved / "empty", saved / "used/file", tmp_path / "outside":
        folder.mkdir(parents=True)
    (saved / "link").symlink_to(tmp_path / "outside")

    def works(kind, body=b"", fds=()):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
            link.settimeout(PATIENCE)
            link.connect(str(live))
            socket.send_fds(link, [struct.pack("<I", kind) + body], fds)
            return struct.unpack_from("<I", link.recv(4096))[0] == done

    def text(words):
        return struct.pack("<I", len(words) + 1) + words.encode() + b"\0"

    try:
        for name in str(tmp_path / "outside"), "link", "used", "..", "used/file", "", "missing":
            assert not works(save, text(name)), name
        assert not works(save_to_path, text(str(tmp_path / "outside")))
        assert [path.stat().st_uid for path in (saved / "used", tmp_path / "outside")] == [0, 0]
        assert works(save, text("empty")) and os.listdir(saved / "empty")
        assert not works(resume, b"more") and works(resume)
    finally:
        (saved / "link").unlink()
        for name in "empty", "used":
            shutil.rmtree(saved / name)

    assert not works(labels, struct.pack("<I", 4)) and works(labels, struct.pack("<I", 0))
    for kind, is_taken in (socket.SOCK_DGRAM, False), (socket.SOCK_STREAM, True):
        ours, theirs = socket.socketpair(socket.AF_UNIX, kind)
        with ours, theirs:
            assert works(dial, struct.pack("<II", 0, 0), [theirs.fileno()]) == is_taken
    assert note_of(service, sandbox) == "kept"
