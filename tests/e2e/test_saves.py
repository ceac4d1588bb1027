"""A save succeeds, or fails and leaves the sandbox running. What it wrote is checked in full."""

import http.client
import os
import signal
import subprocess
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from e2b import NotEnoughSpaceException, Sandbox
from harness import PATIENCE, wait_until
from leftovers import sandbox_processes
from service import note_of, replace_with_copy, with_note

HOLDER = """
import os, signal, time, zlib
held = [os.urandom(1 << 20)]
time.sleep(1.5)
total, _, available = (int(line.split()[1]) for line in open("/proc/meminfo").readlines()[:3])
for n in range((available - total // 20) >> 10):
    held.append(b"%8d" % n + held[0][8:])
def tell(*_):
    with open("told.new", "w") as file:
        print(len(held), sum(map(zlib.crc32, held)), file=file)
    os.rename("told.new", "told")
signal.signal(signal.SIGUSR1, tell)
tell()
while True:
    signal.pause()
"""
TOLD = "until test -e told; do test -e /proc/$(cat pid) || exit; sleep 0.1; done; cat told; rm told"

# It makes no system call, so that nothing flushes the processor's view of its pages.
WRITER = """
import itertools, os, signal
pages = memoryview(bytearray(64 * 4096)).cast("Q")[::512]
def tell(*_):
    with open("told.new", "w") as file:
        print("in step", file=file)
    os.rename("told.new", "told")
signal.signal(signal.SIGUSR1, tell)
tell()
for turn in itertools.count():
    for page in range(64):
        assert pages[page] == turn
        pages[page] += 1
"""


@pytest.mark.contract
def test_no_write_is_lost_while_memory_is_saved(saving_service):
    service = saving_service
    sandbox = service.output("create", "--timeout=1h", "base")
    start = f'python3 -c "$0" >&- 2>&- & echo $! > pid; {TOLD}'
    assert service.output("exec", sandbox, "sh", "-c", start, WRITER) == "in step"
    for _ in range(8):
        service.output("pause", sandbox)
        service.output("resume", sandbox)
        ask = f"sleep 0.1; kill -USR1 $(cat pid); {TOLD}"
        assert service.output("exec", sandbox, "sh", "-c", ask) == "in step"


@pytest.mark.slow
@pytest.mark.contract
def test_sandbox_at_95_percent_of_its_memory_is_saved(saving_service):
    service = saving_service
    sandbox = service.output("create", "--timeout=1h", "base")

    def sh(sandbox, script, *words):
        return service.output("exec", sandbox, "sh", "-c", script, *words)

    told = sh(sandbox, f'python3 -c "$0" >&- 2>&- & echo $! > pid; {TOLD}', HOLDER)
    assert int(told.split()[0]) > 900
    service.output("pause", sandbox)
    service.output("resume", sandbox)
    copies = [
        service.output("fork", sandbox),
        service.output("create", service.output("snapshot", sandbox)),
    ]
    for each in sandbox, *copies:
        assert sh(each, f"kill -USR1 $(cat pid); {TOLD}") == told


@pytest.mark.contract
@pytest.mark.quick
def test_flipped_bit_in_any_saved_file_is_refused_and_kept(service):
    sandbox = with_note(service)
    service.output("pause", *["--files-only"] * (service.isolation == "container"), sandbox)
    files = [path for path in service.home.glob("images/*/saved/**/*") if path.is_file()]
    assert files

    def flip(path, place):
        with path.open("r+b") as file:
            (byte,) = os.pread(file.fileno(), 1, place)
            os.pwrite(file.fileno(), bytes([byte ^ 1]), place)

    for path in files:
        replace_with_copy(path)
        size = path.stat().st_size
        for place in {0, size // 3, size - 2} if size else ():
            flip(path, place)
            done = service.cloche.command("resume", sandbox)
            assert (done.returncode, b"damaged" in done.stderr) == (125, True), (path, place, done)
            flip(path, place)
    assert note_of(service, sandbox) == "kept"


def test_state_without_a_checksum_is_refused_after_a_reboot(serve, gvisor):
    """A fork's state has none, and names the boot that wrote it."""
    service = serve(gvisor)
    sandbox = with_note(service)
    service.output("pause", sandbox)
    (checksum,) = service.home.glob("images/*/saved/*/checksum-*")
    waiver = checksum.rename(checksum.with_name("unchecked-v1"))

    waiver.write_text(f"{uuid.uuid4()}\n")
    done = service.cloche.command("resume", sandbox)
    assert (done.returncode, b"damaged" in done.stderr) == (125, True), done
    waiver.write_text(Path("/proc/sys/kernel/random/boot_id").read_text())
    assert note_of(service, sandbox) == "kept"


def test_forks_fill_the_room_that_is_left_and_leave_no_saved_state(serve, gvisor):
    service = serve(gvisor, "--max-sandboxes=6")
    sandbox = with_note(service)

    _, copies = service.request("POST", f"/sandboxes/{sandbox}/fork", {"count": 7})
    ids = {copy["sandbox"]["sandboxID"] for copy in copies[:5]}
    assert [note_of(service, each) for each in ids] == ["kept"] * 5
    assert [copy["error"]["code"] for copy in copies[5:]] == [429, 429]
    assert not list(service.home.glob("images/*/saved/*"))


@pytest.mark.slow
def test_save_that_stalls_ends_at_its_deadline_and_the_sandbox_runs_on(serve, gvisor):
    service = serve(gvisor)
    sandbox = with_note(service)
    before = set(sandbox_processes())

    def stop_the_saver():
        for pid in (int(line.split()[0]) for line in set(sandbox_processes()) - before):
            with suppress(OSError):
                if b"checkpoint" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, signal.SIGSTOP)
                    return True
        return False

    service.output(
        "exec", sandbox, "dd", "if=/dev/urandom", "of=big", "bs=1M", "count=150", "status=none"
    )
    for _ in range(10):  # on a busy host, runsc can finish before it has been found
        with service.cloche.background("pause", sandbox) as pause:
            wait_until(lambda: stop_the_saver() or pause.poll() is not None, "runsc")
            _, errors = pause.communicate(timeout=PATIENCE)
        if pause.returncode != 0:
            break
        service.output("resume", sandbox)
    assert (pause.returncode, b"too long" in errors) == (125, True), errors
    assert service.output("exec", sandbox, "cat", "note") == "kept"
    service.output("pause", sandbox)
    assert note_of(service, sandbox) == "kept"


def begin_upload(service, sandbox, path):
    """Sends the first half of 4 MiB, and waits until that has begun to reach the guest's disk."""
    token = service.request("GET", f"/sandboxes/{sandbox}")[1]["envdAccessToken"]
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=PATIENCE)
    headers = {"E2b-Sandbox-Id": sandbox, "E2b-Sandbox-Port": "49983", "X-Access-Token": token}
    headers |= {"Content-Type": "application/octet-stream", "Content-Length": 4 << 20}
    connection.request("POST", f"/files?path={path}", b"x" * (2 << 20), headers)
    wait_until(lambda: service.output("exec", sandbox, "find", "-size", "+100k"), "the upload")
    return connection


@pytest.mark.quick
def test_upload_replaces_its_file_whole_or_not_at_all(service):
    sandbox = with_note(service, "--disk=64M")
    service.output("exec", sandbox, "sh", "-c", "chmod 750 note; ln -s note link")
    files = Sandbox.connect(sandbox).files

    def has_no_draft(sandbox):
        return not service.output("exec", sandbox, "find", "-size", "+100k")

    with pytest.raises(NotEnoughSpaceException):
        files.write("note", b"x" * (80 << 20))
    assert (files.read("note"), has_no_draft(sandbox)) == ("kept\n", True)

    with closing(begin_upload(service, sandbox, "note")):
        assert files.read("note") == "kept\n"
    wait_until(lambda: has_no_draft(sandbox), "the draft to go")

    with closing(begin_upload(service, sandbox, "note")):
        copy = service.output("create", service.output("snapshot", sandbox))
    for each in sandbox, copy:
        assert note_of(service, each) == "kept"
        wait_until(lambda each=each: has_no_draft(each), "the draft to go")

    files.write("link", "whole")
    assert (
        service.output("exec", sandbox, "sh", "-c", "cat note; stat -c ' %a' note") == "whole 750"
    )


@contextmanager
def immutable(folder):
    subprocess.run(["chattr", "+i", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["chattr", "-i", folder], check=True)


def test_snapshot_that_fails_to_replace_another_leaves_that(service):
    first, second = with_note(service), service.output("create", "base")
    service.output("snapshot", "--name=kept", first)
    saved = service.home / "templates/base/saved"

    with immutable(saved):
        assert service.cloche.command("snapshot", "--name=kept", second).returncode == 125
    assert note_of(service, service.output("create", "kept")) == "kept"
    service.output("snapshot", "--name=kept", second)
    assert service.output("exec", service.output("create", "kept"), "ls") == ""


def test_snapshot_is_not_deleted_under_a_sandbox_that_is_made_from_it(service):
    sandbox = with_note(service)
    service.output("exec", sandbox, "sh", "-c", "yes | head -c 200M > big")
    for delay in 0.02, 0.05, 0.1, 0.2, 1:
        service.output("snapshot", "--name=brief", sandbox)
        with service.cloche.background("create", "brief") as create:
            time.sleep(delay)
            service.output("rm", "--snapshots", "brief")
            made, errors = create.communicate(timeout=PATIENCE)
        if create.returncode == 0:
            assert note_of(service, made.decode().strip()) == "kept"
        else:  # it came too late to find it
            assert b"'brief'" in errors and b"template" in errors, errors
