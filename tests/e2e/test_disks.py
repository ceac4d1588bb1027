"""A sandbox's files lie on the host's disk, up to its own limit."""

import os
import signal
from pathlib import Path

import pytest
from harness import children_of, output_of, wait_until
from images import bring, busybox, layout, succeed
from volumes import home_on

GIB = 1 << 30
# Each mebibyte differs from every other, and costs little to make.
WRITE = """
import os, sys, zlib
block, digest = os.urandom(1 << 20), 0
with open("big", "wb") as file:
    for n in range(int(sys.argv[1])):
        file.write(data := b"%8d" % n + block[8:])
        digest = zlib.crc32(data, digest)
print(digest)
"""
READ = """
import zlib
digest = 0
with open("big", "rb") as file:
    while data := file.read(1 << 20):
        digest = zlib.crc32(data, digest)
print(digest)
"""


def python(service, sandbox, *words):
    return service.output("exec", sandbox, "python3", "-c", *words)


@pytest.mark.slow
@pytest.mark.contract
@pytest.mark.exhaustive("microvm")
def test_file_many_times_the_memory_is_paused_resumed_and_forked(service):
    sandbox = service.output("create", "--memory=512M", "--timeout=1h", "base")
    digest = python(service, sandbox, WRITE, "1536" if service.isolation == "microvm" else "5120")
    service.output("pause", sandbox)
    service.output("resume", sandbox)
    if service.isolation == "container":  # which cannot save memory, and so cannot fork
        copy = service.output("create", service.output("snapshot", "--files-only", sandbox))
    else:
        copy = service.output("fork", sandbox)
    assert python(service, sandbox, READ) == digest
    service.output("exec", sandbox, "sh", "-c", "echo changed > big")
    assert python(service, copy, READ) == digest


@pytest.mark.contract
@pytest.mark.quick
def test_default_disk_is_10_gib_in_a_run_and_a_sandbox(service):
    words = ["stat", "--file-system", "--format=%a %S", "."]
    run = output_of(service.cloche.json("--", *words))
    for answer in run, service.output("exec", service.output("create", "base"), *words):
        blocks, size = map(int, answer.split())
        assert 9.9 * GIB < blocks * size < 10.1 * GIB


@pytest.mark.contract
@pytest.mark.quick
def test_full_disk_is_enospc_and_rm_makes_room(service):
    sandbox = service.output("create", "--disk=64M", "--memory=256M", "base")
    service.output("exec", sandbox, "sh", "-c", "echo kept > note")
    many = "mkdir many; cd many; seq 20000 | xargs touch 2>&1 | head -1 >&2; false"
    for filler, name in ("head -c 600M /dev/zero > big", "big"), (many, "many"):
        done = service.cloche.command("exec", sandbox, "sh", "-c", filler)
        assert (done.returncode, b"No space left on device" in done.stderr) == (1, True), done
        script = f"rm -r {name}; head -c 50M /dev/zero > again; rm again; cat note"
        assert service.output("exec", sandbox, "sh", "-c", script) == "kept"


@pytest.mark.contract
def test_space_is_taken_as_used_and_a_killed_keeper_leaves_none(cloche, tmp_path, monkeypatch):
    with home_on("ext4", "3G", cloche, monkeypatch) as (service, disk):

        def used():
            return before - disk.free_bytes()

        service.output("rm", service.output("create", "base"))  # makes what all sandboxes share
        before = disk.free_bytes()
        sandbox = service.output("create", "base")
        assert used() < 64 << 20
        service.output("exec", sandbox, "sh", "-c", "yes | head -c 300M > big; sync big")
        assert 300 << 20 <= used() < 400 << 20

        (keeper,) = children_of(service.process.pid, "cloche-keeper")
        os.kill(keeper, signal.SIGKILL)
        wait_until(lambda: used() < 16 << 20, "the disk's space to come back")
        wait_until(lambda: "crashed" in service.output("ls", "--all"), "the server to notice")


@pytest.mark.tiers("microvm")
def test_save_clones_the_disk_where_the_file_system_can(cloche, monkeypatch):
    with home_on("xfs", "3G", cloche, monkeypatch) as (service, disk):
        sandbox = service.output("create", "--memory=64M", "base")
        digest = python(service, sandbox, WRITE, "400")
        service.output("exec", sandbox, "sync")
        before = disk.free_bytes()
        copy = service.output("create", service.output("snapshot", sandbox))
        assert before - disk.free_bytes() < 300 << 20  # its RAM, and not two more disks
        assert python(service, copy, READ) == digest


def test_build_step_writes_more_than_its_memory(cloche, at_home):
    cloche = at_home(cloche)
    bring(cloche, layout("tiny", busybox(), Env=["PATH=/bin"]))
    Path("context").mkdir()
    Path("context/Dockerfile").write_text(
        "FROM tiny\nRUN busybox dd if=/dev/zero of=/big bs=1M count=600 && "
        "busybox wc -c < /big > /size && rm /big\n"
    )
    flags = ["--memory=256M", f"--isolation={cloche.isolation}", "--file=context/Dockerfile"]
    succeed(cloche, "template", "build", *flags, "app")
    assert output_of(cloche.json("--template=app", "--", "cat", "/size")) == f"{600 << 20}\n"
