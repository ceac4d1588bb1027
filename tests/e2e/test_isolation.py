"""What a task cannot reach, each beside what it can."""

import ctypes
import errno
import json
import os
import platform
import socket
import time
from pathlib import Path

import pytest
from harness import FIRST_JAIL_ID, children_of, output_of

pytestmark = pytest.mark.contract

AS_USER_AND_ROOT = pytest.mark.parametrize("flags", [[], ["--writable"]], ids=["user", "root"])


def test_system_is_read_only(cloche):
    result = cloche.sh("echo ok > ~/mine && cat ~/mine; echo x >> /etc/passwd; sudo -n id")
    assert (result["exit_code"], result["stdout"]) == (1, "ok\n")
    assert "/etc/passwd: " in result["stderr"]
    assert output_of(cloche.sh("id -un; tail -1 /etc/passwd")).startswith("user\nuser:")


def test_writable_system_is_thrown_away(cloche):
    change = """set -e
    echo extra >> /etc/passwd; rm /usr/bin/git; rm -r /etc/apt; mkdir /etc/apt /opt/new
    sudo id -un; tail -1 /etc/passwd; ls /etc/apt"""
    assert output_of(cloche.sh(change, "--writable")) == "root\nextra\n"
    check = "! grep extra /etc/passwd && test -x /usr/bin/git && ! test -e /opt/new"
    assert output_of(cloche.sh(check, "--writable")) == ""


@AS_USER_AND_ROOT
def test_host_files_are_out_of_reach(cloche, flags):
    canary = Path("canary").resolve()
    canary.write_text("secret")
    script = f"cat canary {canary} /proc/1/root{canary} /proc/self/root/../..{canary}"
    assert cloche.sh(script, *flags)["stdout"] == ""
    assert cloche.sh(script, "--in", canary, *flags)["stdout"] == "secret"


def test_root_that_leaves_its_chroot_finds_only_the_image(cloche):
    canary = Path("canary").resolve()
    canary.write_text("secret")
    source = f"""
import os
print(os.access("/etc/passwd", os.W_OK))
os.chroot("/tmp")
for _ in range(20):
    os.chdir("..")
os.chroot(".")
print(os.path.exists("{canary}"), os.access("/etc/passwd", os.W_OK))
"""
    assert output_of(cloche.python(source, "--writable")) == "True\nFalse False\n"


def test_no_inherited_descriptors(cloche, tmp_path):
    held = os.open(tmp_path, os.O_RDONLY)
    source = "import os; print([fd for fd in range(1024) if os.path.islink(f'/proc/self/fd/{fd}')])"
    try:
        for run in (cloche.python, cloche.code):
            assert output_of(run(source, pass_fds=[held])) == "[0, 1, 2]\n"
    finally:
        os.close(held)


@AS_USER_AND_ROOT
def test_host_listeners_are_out_of_reach(cloche, flags):
    abstract = f"\0cloche-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(abstract)
        unix.listen()
        source = f"""
import socket
for family, address in [(socket.AF_INET, {tcp.getsockname()}), (socket.AF_UNIX, {abstract!r})]:
    outside = socket.socket(family).connect_ex(address)
    own = socket.socket(family)
    own.bind(address)
    own.listen()
    print(outside != 0, socket.socket(family).connect_ex(address) == 0)
print([name for _, name in socket.if_nameindex()])
"""
        assert output_of(cloche.python(source, *flags)) == "True True\nTrue True\n['lo']\n"
        for listener in (tcp, unix):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()


def test_sandboxes_do_not_see_each_other(cloche):
    with cloche.start("--", "bash", "-c", "touch /tmp/mark ~/mark; echo up; sleep 611") as other:
        assert other.stdout.readline() == b"up\n"
        seen = output_of(cloche.sh("ls -A /tmp ~; ps -eo comm="))
    assert "mark" not in seen
    assert "sleep" not in seen
    assert "agent" in seen


def test_nothing_is_carried_to_the_next_run(cloche):
    places = "~/mark /tmp/mark /var/tmp/mark /dev/shm/mark"
    script = f"ls {places} 2>/dev/null | wc -l; touch {places}; ls {places} | wc -l"
    assert [output_of(cloche.sh(script)) for _ in range(2)] == ["0\n4\n"] * 2


@AS_USER_AND_ROOT
def test_agent_is_protected_and_nobody_mounts(cloche, flags):
    source = """
import ctypes, os
def can_open(path):
    try:
        os.close(os.open(path, os.O_RDONLY))
        return True
    except OSError:
        return False
print(can_open("/proc/self/mem"), can_open("/proc/1/mem"), can_open("/proc/1/fd/0"))
print(ctypes.CDLL(None).mount(b"none", b"/tmp", b"tmpfs", 0, None))
"""
    for run in (cloche.python, cloche.code):
        assert output_of(run(source, *flags)) == "True False False\n-1\n"


def descendants(pid):
    for child in children_of(pid):
        yield child
        yield from descendants(child)


def test_no_process_has_the_hosts_ids_or_namespaces(cloche):
    with cloche.start("--writable", "--", "bash", "-c", "echo up; exec sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        time.sleep(0.2)  # for runsc's own command to exit
        keeper = children_of(process.pid)[0]
        jailed = {*descendants(keeper)} - {*children_of(keeper, "cloche-relay")}
        assert len(jailed) >= (1 if cloche.isolation == "microvm" else 2)
        for pid in jailed:
            status = dict(
                line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines()
            )
            assert min(map(int, status["Uid"].split() + status["Gid"].split())) >= FIRST_JAIL_ID
            assert int(status["NoNewPrivs"]) == 1
            for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
                assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the system call numbers are x86-64's")
@AS_USER_AND_ROOT
def test_container_system_call_filter(container, flags):
    allowed = {
        "getpid": [39],
        "unshare files": [272, 0x400],
        "socket inet": [41, 2, 1, 0],
        "socket route": [41, 16, 3, 0],
    }
    refused = {
        "unshare user": [272, 0x10000000],
        "clone user": [56, 0x10000000 | 17, 0],
        "clone3": [435, 0, 0],
        "bpf": [321, 0, 0, 0],
        "io_uring_setup": [425, 0, 0],
        "keyctl": [250, 0, 0],
        "ptrace": [101, 3, 0],
        "userfaultfd": [323, 1],
        "perf_event_open": [298, 0],
        "setns": [308, -1, 0],
        "fsopen": [430, 0, 0],
        "socket vsock": [41, 40, 1, 0],
        "socket packet": [41, 17, 3, 0],
        "socket netfilter": [41, 16, 3, 12],
        "socket vsock, high bits set": [41, 2 << 32 | 40, 1, 0],
    }
    source = f"""
import ctypes, json
libc = ctypes.CDLL(None, use_errno=True)
def outcome(args):
    return 0 if libc.syscall(*map(ctypes.c_long, args)) >= 0 else ctypes.get_errno()
print(json.dumps({{name: outcome(args) for name, args in {allowed | refused}.items()}}))
"""
    expected = dict.fromkeys(allowed, 0) | dict.fromkeys(refused, errno.ENOSYS)
    for run in (container.python, container.code):
        assert json.loads(output_of(run(source, *flags))) == expected


@AS_USER_AND_ROOT
def test_container_proc_is_masked_and_dev_is_minimal(container, flags):
    script = """
    cat /proc/{kallsyms,keys,timer_list,cmdline,interrupts} 2>/dev/null | wc -c
    grep -c MemTotal /proc/meminfo
    test -w /proc/sys/kernel/hostname; echo $?
    find /sys -path /sys/fs/cgroup -prune -o -type f -print | wc -l
    find /sys/fs/cgroup -mindepth 2 -type d -o -type f -writable | wc -l
    echo /dev/*"""
    devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    lines = output_of(container.sh(script, *flags)).replace("/dev/", "").splitlines()
    assert lines == ["0", "1", "1", "1", "0", devices]


def test_container_landlock(container):
    landlock_create_ruleset = 444
    if ctypes.CDLL(None).syscall(landlock_create_ruleset, 0, 0, 1) < 2:
        pytest.skip("this kernel has no Landlock of version 2 or later")
    # Its owner may write this file, and it is on a writable mount. Only Landlock stands between.
    source = """
open("/tmp/allowed", "w")
try:
    open("/proc/self/comm", "w")
except PermissionError:
    print("denied")
"""
    for run in (container.python, container.code):
        assert output_of(run(source)) == "denied\n"
