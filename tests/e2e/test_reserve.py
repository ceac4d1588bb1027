"""The state folder's disk runs short: new work is refused, and what exists can still be removed."""

import json
import shutil
import time

import pytest
from e2b import NotEnoughSpaceException, Sandbox
from harness import wait_until
from service import note_of, with_note
from volumes import home_on

MIB = 1 << 20


@pytest.fixture
def small(cloche, monkeypatch):
    """Its reserve is about 100 MiB."""
    with home_on("ext4", "2G", cloche, monkeypatch) as found:
        yield found


def states(service):
    return {item["sandboxID"]: item["state"] for item in json.loads(service.output("ls", "--json"))}


@pytest.mark.tiers("container", "gvisor")
@pytest.mark.parametrize("left", [80 * MIB, 0], ids=["in the reserve", "full"])
def test_sandboxes_saves_and_uploads_are_refused(small, left):
    service, disk = small
    running, paused = with_note(service), with_note(service)
    service.output("snapshot", "--name=kept", running)
    service.output("pause", "--files-only", paused)
    files, before = Sandbox.connect(running).files, states(service)
    writers = [
        ["create", "base"],
        ["run", f"--isolation={service.isolation}", "--", "true"],
        ["snapshot", "--name=kept", running],
        ["rollback", running, "kept"],
        ["pause", "--files-only", running],
        ["resume", paused],
    ]

    disk.fill(leaving=left)
    for words in writers:
        done = service.cloche.command(*words)
        assert (done.returncode, b"no space left" in done.stderr.lower()) == (125, True), done
    with pytest.raises(NotEnoughSpaceException):
        files.write("note", "replaced")
    assert (states(service), service.output("exec", running, "cat", "note")) == (before, "kept")

    disk.empty()
    wait_until(
        lambda: service.cloche.command("exec", running, "sh", "-c", "echo > x").returncode == 0,
        "room",
    )
    files.write("uploaded", "text")
    for words in writers:
        assert service.cloche.command(*words).returncode == 0, words
    for sandbox in running, paused, service.output("create", "kept"):
        assert note_of(service, sandbox) == "kept"


@pytest.mark.tiers("gvisor")
def test_forks_that_start_together_leave_the_reserve(small):
    service, disk = small
    sandbox, each = with_note(service), 40 * MIB
    service.output("exec", sandbox, "sh", "-c", f"yes | head -c {each} > big")
    reserve = shutil.disk_usage(disk.folder).total // 20
    disk.fill(leaving=reserve + each * 7 // 2)  # for the saved state and two copies

    _, copies = service.request("POST", f"/sandboxes/{sandbox}/fork", {"count": 4})
    assert [note_of(service, copy["sandbox"]["sandboxID"]) for copy in copies[:2]] == ["kept"] * 2
    assert ["no space left" in copy["error"]["message"] for copy in copies[2:]] == [True] * 2


@pytest.mark.contract
def test_guest_that_fills_the_host_gets_enospc_and_can_remove(small):
    service, disk = small
    sandbox = with_note(service)
    disk.fill(leaving=300 * MIB)
    time.sleep(1.5)  # the keeper looks once a second

    done = service.cloche.command("exec", sandbox, "sh", "-c", "yes | head -c 1G > big")
    assert (done.returncode, b"No space left on device" in done.stderr) == (1, True), done
    assert service.output("exec", sandbox, "sh", "-c", "sync; tail -c 2 big; rm big; sync") == "y"
    again = ["exec", sandbox, "sh", "-c", "yes | head -c 100M > big && sync big"]
    wait_until(lambda: service.cloche.command(*again).returncode == 0, "room")
    assert note_of(service, sandbox) == "kept"


@pytest.mark.tiers("gvisor")  # a container's pause needs no disk
def test_rm_expiry_and_gc_free_space_on_a_full_disk(small):
    service, disk = small
    expiring, removed, paused = (with_note(service) for _ in range(3))
    to_pause = service.request(
        "POST", "/sandboxes", {"templateID": "base", "autoPause": True, "timeout": 600}
    )[1]["sandboxID"]
    service.output("snapshot", "--name=old", removed)
    service.output("pause", paused)

    for words in ["rm", paused], ["rm", "--snapshots", "old"], ["rm", removed]:
        disk.fill()
        service.output(*words)
    assert [*service.home.glob("images/*/saved/*")] == []
    disk.fill()
    assert service.cloche.command("gc").returncode == 0
    for sandbox in expiring, to_pause:
        disk.fill()
        assert service.request("POST", f"/sandboxes/{sandbox}/timeout", {"timeout": 1})[0] == 204
    wait_until(lambda: expiring not in states(service), "the expiry")

    # What cannot be paused runs on, and is tried again only after a minute.
    time.sleep(3)
    assert states(service) == {to_pause: "running"}
    assert service.log.read_text().count('"event": "failed"') == 1
    disk.empty()
