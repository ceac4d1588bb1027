"""What is special to the microvm tier. The other files run on it too, with its best engine."""

import dataclasses
import json
import operator
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest
from harness import (
    BASE_SNAPSHOTS,
    BUILD,
    HOME,
    PATIENCE,
    Cloche,
    children_of,
    output_of,
    wait_until,
    why_no_kvm,
)
from images import bring, busybox, layers_of, layout
from service import Service

# Each takes seconds when emulated. Raise this to look for a rare hang.
BOOTS = int(os.environ.get("CLOCHE_TEST_BOOTS", "3"))


def engine_of(process):
    """The monitor or QEMU, under the client and its keeper."""
    return children_of(children_of(process.pid)[0])[0]


def test_guest_has_the_stock_kernel(microvm):
    release = (BUILD / "guest-kernel/release").read_text()
    result = microvm.sh("uname -r; ls /sys/bus/virtio/devices")
    assert output_of(result) == release + "virtio0\nvirtio1\nvirtio2\nvirtio3\n"
    assert (result["engine"], result["started_from"]) == (microvm.engine, "snapshot")


def test_twenty_clones_differ_and_know_the_time(microvm):
    script = "date +%s.%N; od -An -N16 -tx8 /dev/urandom; cat /proc/sys/kernel/random/uuid"
    output_of(microvm.sh("true"))
    seen = set()
    for _ in range(20):
        began = time.time()
        clock, *values = output_of(microvm.sh(script)).splitlines()
        assert began <= float(clock) <= time.time()
        seen.update(values)
    assert len(seen) == 40


def test_clock_keeps_its_rate_after_a_restore(microvm):
    script = "echo up; for _ in 1 2; do read -r; echo $EPOCHREALTIME; done; sleep 0.1; echo woke"
    with microvm.start("--", "bash", "-c", script, stdin=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout.readline() == b"up\n"
        readings = []
        for pause in (0, 2):
            time.sleep(pause)
            before = time.time()
            process.stdin.write(b"\n")
            readings.append((before, float(process.stdout.readline()), time.time()))
        assert process.stdout.readline() == b"woke\n"
    (before_1, guest_1, after_1), (before_2, guest_2, after_2) = readings
    assert before_2 - after_1 - 0.005 <= guest_2 - guest_1 <= after_2 - before_1 + 0.005


def test_boots_do_not_hang(microvm):
    for number in range(BOOTS):
        result = microvm.sh(f"echo {number}", "--cold")
        assert (output_of(result), result["started_from"]) == (f"{number}\n", "boot")


def test_two_cpus_and_files_in_two_clones_at_once(microvm):
    if os.cpu_count() < 2:
        pytest.skip("the host has fewer than 2 CPUs")
    script = """nproc
    for cpu in 0 1; do taskset -c $cpu sh -c "sleep 0.1; cat in > $cpu" & done; wait"""
    Path("in").write_bytes(os.urandom(2_000_000))

    def clone(out):
        return microvm.sh(script, "--cpus", "2", "--in", "in", "--out", out)

    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(clone, ["first", "second"]))
    digest = sha256(Path("in").read_bytes()).hexdigest()
    for result in results:
        assert (output_of(result), result["started_from"]) == ("2\n", "snapshot")
        assert [artifact["sha256"] for artifact in result["artifacts"]] == [digest] * 2


def test_a_shape_boots_once_and_its_limits_are_exact(microvm):
    def hog(megabytes, limit):
        command = f"dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 status=none"
        return microvm.sh(f"echo kept > file; {command}", "--memory", limit, "--out", "out")

    assert output_of(hog(56, "64M")) == ""
    snapshots = set(BASE_SNAPSHOTS.iterdir())
    assert output_of(hog(1, "8M")) == ""
    result = hog(56, "50M")
    assert (result["exit_code"], result["ended_by"]) == (137, "memory")
    assert [artifact["path"] for artifact in result["artifacts"]] == ["file"]
    assert set(BASE_SNAPSHOTS.iterdir()) == snapshots


# Reads all its data for each order. After "grow" it holds as much again, until the next order.
HOLDER = """
import os, zlib
data = os.urandom(1 << 20) * 64
while order := open("ask").read().strip():
    more = data + b"!" if order == "grow" else None
    with open("told", "w") as told:
        print(zlib.crc32(data), file=told)
"""


def test_forks_share_saved_pages_and_freed_memory_returns(microvm, monkeypatch):
    def ask(sandbox, order):
        return service.output("exec", sandbox, "sh", "-c", f"echo {order} > ask; cat told")

    def mib(pid, *fields):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(fields)) / 1024

    def engines():
        keepers = children_of(service.process.pid, "cloche-keeper")
        return [children_of(keeper)[0] for keeper in keepers]

    with Service(microvm, HOME, monkeypatch, (), operator.call) as service:
        parent = service.output("create", "base")
        script = 'mkfifo ask told; python3 -Sc "$0" >/dev/null 2>&1 &'
        service.output("exec", parent, "sh", "-c", script, HOLDER)
        checksum = ask(parent, "read")
        first, second = service.output("fork", "--count=2", parent).split()
        service.output("rm", parent)
        wait_until(lambda: len(engines()) == 2, "the parent's end")
        assert [ask(first, "read"), ask(second, "read")] == [checksum] * 2
        for engine in engines():
            assert mib(engine, "Shared_") > 64 > mib(engine, "Anonymous")

        service.output("rm", second)
        wait_until(lambda: len(engines()) == 1, "the second fork's end")
        (engine,) = engines()
        before = mib(engine, "Anonymous")
        ask(first, "grow")
        assert mib(engine, "Anonymous") > before + 56
        ask(first, "shrink")
        wait_until(lambda: mib(engine, "Anonymous") < before + 32, "the memory's return")

        # The file that holds its data has been removed, and it has never written to those pages.
        assert ask(service.output("fork", first), "read") == checksum


def test_ram_beyond_4_gib(microvm):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 5 << 30:
        pytest.skip("the host has less than 5 GiB")
    # This asks the kernel, whose RAM /proc/meminfo does not show.
    # Twice, because pages that it is just reporting to the host do not count as free.
    count = "grep nr_free_pages /proc/vmstat"
    words = output_of(microvm.sh(f"{count}; sleep 0.3; {count}", "--memory", "4G")).split()
    assert 4 << 30 <= max(map(int, words[1::2])) * 4096 < 4.25 * (1 << 30)


@pytest.mark.slow
def test_memory_below_what_the_template_needs(microvm):
    result = microvm.code("print('ran')", "--memory", "8M")
    assert result["exit_code"] == 125
    assert "needs more memory before any command; raise --memory" in result["error"]


def test_kernel_panic_is_an_error_with_its_reason(microvm):
    assert (
        output_of(microvm.sh("echo h > /proc/sysrq-trigger; echo fine", "--writable")) == "fine\n"
    )
    result = microvm.sh("echo c > /proc/sysrq-trigger; echo fine", "--writable")
    assert (result["exit_code"], result["error"]) == (
        125,
        "the guest stopped: Kernel panic - not syncing: sysrq triggered crash",
    )


def test_root_cannot_change_the_kernel_or_reach_its_devices(microvm):
    script = """
    mknod /tmp/disk b 254 0 2>&- || echo no nodes
    date -s 2001-01-01 >&- 2>&- || echo no clock
    for file in /proc/sys/kernel/core_pattern /sys/power/state /.cloche/agent /etc/passwd; do
        test -w $file && echo $file
    done"""
    assert output_of(microvm.sh(script, "--writable")) == "no nodes\nno clock\n/etc/passwd\n"


def test_killed_engine_is_an_error(microvm):
    with microvm.start("--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        os.kill(engine_of(process), signal.SIGKILL)
        _, stderr = process.communicate(timeout=PATIENCE)
    assert process.returncode == 125
    assert b"the guest stopped" in stderr


def test_engine_is_confined_and_cannot_change_the_snapshot(microvm):
    with microvm.start("--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        proc = Path(f"/proc/{engine_of(process)}")
        for thread in (proc / "task").iterdir():
            status = dict(line.split(":") for line in (thread / "status").read_text().splitlines())
            assert (int(status["CapEff"], 16), int(status["CapBnd"], 16)) == (0, 0)
            assert int(status["Seccomp_filters"]) >= 2

        memory = [line for line in (proc / "maps").read_text().splitlines() if "/memory" in line]
        assert {line.split()[1] for line in memory} == {"rw-p"}
        mounts = [line.split() for line in (proc / "mountinfo").read_text().splitlines()]
        assert [mount[4] for mount in mounts if "rw" in mount[5].split(",")] in ([], ["/dev/pts"])
        files = [fd for fd in (proc / "fd").iterdir() if os.readlink(fd).startswith("/")]
        assert files
        # Its own disk has no name on the host.
        writable = {os.readlink(fd) for fd in files if fd.lstat().st_mode & 0o200}
        assert [name.endswith("(deleted)") for name in writable] == [True]


def test_monitor_has_no_files_and_few_descriptors(kvm):
    with kvm.start("--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        proc = Path(f"/proc/{engine_of(process)}")
        assert os.listdir(proc / "root") == ["cloche-vmm"]
        kinds = sorted(os.readlink(fd).split(":[")[0].split("/")[-1] for fd in proc.glob("fd/*"))
    own = ["anon_inode", "anon_inode:kvm-vcpu:0", "anon_inode:kvm-vm"]  # the first is epoll's
    assert kinds.pop(0).endswith("(deleted)")  # its own disk
    assert kinds == [*own, "disk", "pipe", "socket", "socket", "socket"]


def snapshots_made_by(microvm):
    def manifests():
        return {(path, path.stat().st_mtime_ns) for path in BASE_SNAPSHOTS.glob("*/manifest.json")}

    before = manifests()
    assert output_of(microvm.sh("echo works")) == "works\n"
    return [path.parent for path, _ in manifests() - before]


def rewrite_state(folder, change):
    """In place and with its old time. A snapshot's bytes are checked once, until that changes, so
    only the engine itself can object."""
    path = folder / "state/state"
    before, data = path.stat(), bytearray(path.read_bytes())
    change(data)
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_snapshot_that_the_engine_refuses_is_made_again(microvm):
    # For the monitor the processor's maker, and for QEMU the format's version.
    place = {"kvm": 32, "emulated": 7}[microvm.engine]

    def flip(data):
        data[place] ^= 1

    output_of(microvm.sh("true"))
    folder = max(
        BASE_SNAPSHOTS.glob(f"{microvm.engine}-*"), key=lambda path: path.stat().st_mtime_ns
    )
    # Other state folders have links to that file.
    subprocess.run(["cp", "--archive", folder / "state/state", folder / "own"], check=True)
    (folder / "own").replace(folder / "state/state")
    assert snapshots_made_by(microvm) == []
    rewrite_state(folder, flip)
    assert snapshots_made_by(microvm) == [folder]


def test_emulation_is_announced_and_never_automatic():
    if not why_no_kvm():
        pytest.skip("this host's KVM is usable")
    named = Cloche("microvm")
    done = named.run("--", "echo", "ran")
    assert done.stdout == b"ran\n"
    assert done.stderr.decode() == f"cloche: {named.sh('true')['notice']}\n"
    assert b"is emulated: it is slow, and its boundary is the jail's" in done.stderr
    assert why_no_kvm().encode() in done.stderr

    assert Cloche("auto", {"CLOCHE_MICROVM_ENGINE": "emulated"}).sh("true")["engine"] == "runsc"
    assert why_no_kvm() in Cloche("microvm", {"CLOCHE_MICROVM_ENGINE": "kvm"}).sh("true")["error"]


def test_auto_leaves_a_monitor_that_fails_its_self_test(kvm):
    auto = dataclasses.replace(kvm, isolation="auto")
    result = auto.sh("true")
    assert (result["engine"], "notice" in result) == ("kvm", False)

    Path("kernel").mkdir()
    for name in ("vmlinux", "modules.cpio", "release"):
        Path("kernel", name).write_text("not a kernel")
    for _ in range(2):  # the second is from the record
        result = auto.sh("true", env={"CLOCHE_KERNEL": str(Path("kernel").resolve())})
        assert (result["exit_code"], result["isolation"]) == (0, "gvisor")
        assert "microvm failed its self-test" in result["notice"]
        assert "the kernel is not an ELF file" in result["notice"]


@pytest.mark.parametrize(
    ("program", "good", "bad", "reason"),
    [
        ("cloche-keeper", b"nowatchdog", b"maxcpus=1 ", "only 1 CPUs are available"),
        ("cloche-vmm", b"\0resume\0", b"\0rexume\0", "resume: "),
    ],
    ids=["one vCPU", "no resume"],
)
def test_auto_needs_more_than_a_guest_that_starts(kvm, program, good, bad, reason):
    if os.cpu_count() < 2:
        pytest.skip("the host has fewer than 2 CPUs")
    damaged = dataclasses.replace(kvm.copied_to("installed"), isolation="auto")
    path = Path("installed", program)
    path.write_bytes(path.read_bytes().replace(good, bad))
    result = damaged.sh("true")
    assert result["isolation"] == "gvisor"
    assert reason in result["notice"]


def test_auto_says_that_kvm_is_broken():
    broken = "mount --bind /dev/null /dev/kvm"
    if not os.path.exists("/dev/kvm"):
        pytest.skip("this host has no /dev/kvm to cover")
    wrapper = ["unshare", "--mount", "sh", "-c", broken + ' && exec "$@"', "-"]
    result = Cloche("auto").sh("true", wrapper=wrapper)
    assert result["isolation"] == "gvisor"
    assert "KVM cannot run a small test guest" in result["notice"]


@pytest.mark.parametrize(
    ("stand_in", "states"),
    [
        ("true", {"absent", "denied", "slow", "usable"}),
        ("mount -t tmpfs none /dev && mknod /dev/null c 1 3", {"absent"}),
        ("mount -t tmpfs -o nodev none /dev && mknod /dev/kvm c 1 3", {"denied"}),
        ("mount -t tmpfs none /dev && mknod /dev/null c 1 3 && mknod /dev/kvm c 1 3", {"broken"}),
    ],
    ids=["as it is", "absent", "denied", "broken"],
)
def test_doctor_tells_what_is_wrong_with_kvm(container, stand_in, states):
    wrapper = ["unshare", "--mount", "sh", "-c", stand_in + ' && exec "$@"', "-"]
    done = container.command("doctor", "--json", wrapper=wrapper, env={"CLOCHE_HOME": "empty"})
    kvm = json.loads(done.stdout)["kvm"]
    assert kvm["state"] in states
    assert ("problem" in kvm) == (kvm["state"] != "usable")


def test_disk_with_another_format_s_header_stays_raw(microvm, at_home):
    cloche = at_home(microvm)
    bring(cloche, layout("image", busybox()))
    words = ["--template=image", "--cold", "--", "sh", "-c", "echo works"]
    assert output_of(cloche.json(*words)) == "works\n"
    with (layers_of("image")[0] / "disk-v1.erofs").open("r+b") as disk:
        disk.write(b"QFI\xfb\0\0\0\3")  # qcow2's, in the 1024 bytes that EROFS leaves unused
    assert output_of(cloche.json(*words)) == "works\n"
