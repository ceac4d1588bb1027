"""Each limit holds, is named in the result, and leaves a neighbour alone."""

import os
import time
from pathlib import Path

import pytest
from harness import PATIENCE, children_of, output_of
from hogs import COMMAND, HOGS, NOTICE

pytestmark = pytest.mark.contract

MIB = 1 << 20


def hog(megabytes):
    return f"data = [b'x' * (1 << 20) for _ in range({megabytes})]; print('held')"


def test_memory_hog(cloche, neighbour):
    assert output_of(cloche.python(hog(40), "--memory", "128M")) == "held\n"

    result = cloche.python(hog(400), "--memory", "128M")
    assert (result["exit_code"], result["ended_by"], result["stdout"]) == (137, "memory", "")
    assert result["limits_reached"] == ["memory"]


def test_memory_hog_in_a_child_ends_the_task(cloche):
    done = cloche.run("--memory", "96M", "--", "bash", "-c", f'python3 -c "{hog(400)}"; sleep 600')
    assert done.returncode == 137
    assert b"ran out of memory: --memory is 96 MiB" in done.stderr


def test_exec_says_out_of_memory_and_only_the_largest_dies(service):
    sandbox = service.output("create", "--memory=256M", "base")
    smaller = "import time; held = b'x' * (40 << 20); open('up', 'w'); time.sleep(9999)"
    script = f'python3 -c "{smaller}" >&- 2>&- & echo $!; until test -e up; do sleep 0.1; done'
    pid = service.output("exec", sandbox, "sh", "-c", script)

    done = service.cloche.command("exec", sandbox, "sh", "-c", f"exec {COMMAND}")
    assert (done.returncode, NOTICE.format("256 MiB") in done.stderr.decode()) == (137, True), done
    assert service.output("exec", sandbox, "cat", f"/proc/{pid}/comm") == "python3"
    killed = service.cloche.command("exec", sandbox, "sh", "-c", "kill -9 $$")
    assert (killed.returncode, b"memory" in killed.stderr) == (137, False)


@pytest.mark.quick
def test_run_ends_with_137_and_returns_its_artifacts(cloche):
    result = cloche.sh(f"echo kept > note; {COMMAND}", "--out=out")
    assert (result["exit_code"], result["ended_by"]) == (137, "memory")
    assert Path("out/note").read_text() == "kept\n"


def test_hog_that_evicts_its_own_code_is_out_of_memory_too(container):
    """A program from the sandbox's own disk is in the sandbox's own cache. Just short of the limit,
    it would drop and reread that for ever."""
    script = 'cp /usr/bin/python3 python; sync python; exec ./python -c "$0"'
    result = container.json("--memory=256M", "--", "sh", "-c", script, HOGS["many small"])
    assert result["ended_by"] == "memory"


def test_hog_that_stalls_on_shared_memory_dies_alone(service):
    """Its memory comes back only some time after its death, and none may be killed meanwhile."""
    sandbox = service.output("create", "--memory=256M", "base")
    script = "cp /usr/bin/python3 python; sync python; sleep 9999 >&- 2>&- & echo $!"
    pid = service.output("exec", sandbox, "sh", "-c", script)

    done = service.cloche.command("exec", sandbox, "./python", "-c", HOGS["shared memory"])
    assert (done.returncode, NOTICE.format("256 MiB") in done.stderr.decode()) == (137, True), done
    assert service.output("exec", sandbox, "grep", "-ac", "^sleep", f"/proc/{pid}/cmdline") == "1"


def test_sigkill_is_not_taken_for_memory(cloche):
    result = cloche.sh("kill -9 $$")
    assert (result["exit_code"], result["ended_by"]) == (137, "signal")


def test_files_do_not_count_as_memory(cloche):
    script = "head -c 300M /dev/zero > big; wc -c < big; rm big"
    assert output_of(cloche.sh(script, "--memory", "96M")) == f"{300 * MIB}\n"


COUNT_FORKS = """
import os, time
children = 0
try:
    while children < {most}:
        if os.fork() == 0:
            time.sleep(600)
        children += 1
except BlockingIOError:
    pass
print(children)
"""


@pytest.mark.parametrize("flags", [[], ["--writable"]], ids=["user", "root"])
def test_process_limit(cloche, flags):
    within = cloche.python(COUNT_FORKS.format(most=5), "--pids", "16", *flags)
    assert (output_of(within), within["limits_reached"]) == ("5\n", [])

    beyond = cloche.python(COUNT_FORKS.format(most=100), "--pids", "16", *flags)
    assert (output_of(beyond), beyond["limits_reached"]) == ("15\n", ["pids"])


def test_fork_bomb(cloche, neighbour):
    # It stops by itself after 2^9 processes, in case the limit should not hold.
    bomb = """
import os, time
for _ in range(9):
    try:
        os.fork()
    except BlockingIOError:
        os.write(1, b"refused\\n")
time.sleep(600)
"""
    result = cloche.python(bomb, "--pids", "32", "--timeout", str(3 * cloche.slowdown))
    assert (result["exit_code"], result["ended_by"]) == (124, "timeout")
    assert "refused" in result["stdout"]
    assert "pids" in result["limits_reached"]


def test_busy_loop(cloche, neighbour):
    script = "trap '' TERM INT HUP; echo before | tee kept; while :; do :; done"
    result = cloche.sh(script, "--timeout", str(cloche.slowdown), "--out", "out")
    assert (result["exit_code"], result["ended_by"]) == (124, "timeout")
    assert result["stdout"] == "before\n"
    assert [artifact["path"] for artifact in result["artifacts"]] == ["kept"]
    assert result["timings_ms"]["exec"] >= 1000 * cloche.slowdown - 1


def test_timeout_holds_while_nobody_reads_the_output(cloche):
    with cloche.start("--timeout", "0.5", "--", "yes") as process:
        time.sleep(3)
        process.communicate(timeout=PATIENCE)
        assert process.returncode == 124


def cpu_seconds_of_sandbox(process):
    """What the host's kernel has charged to every process below the keeper."""
    total = 0
    pending = children_of(children_of(process.pid)[0])
    while pending:
        pid = pending.pop()
        with open(f"/proc/{pid}/stat") as stat:
            total += sum(map(int, stat.read().rsplit(")", 1)[1].split()[11:13]))
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as children:
                pending += map(int, children.read().split())
    return total / os.sysconf("SC_CLK_TCK")


def cpu_share(cloche, cpus):
    script = "echo up; while :; do :; done & while :; do :; done"
    with cloche.start("--cpus", cpus, "--", "bash", "-c", script) as process:
        assert process.stdout.readline() == b"up\n"
        time.sleep(0.3)
        began, used = time.monotonic(), cpu_seconds_of_sandbox(process)
        time.sleep(1.5)
        return (cpu_seconds_of_sandbox(process) - used) / (time.monotonic() - began)


def test_cpu_limit(cloche):
    # Upper bound and comparison only, so that a busy host cannot fail this.
    small = cpu_share(cloche, "0.1")
    assert 0 < small < 0.15
    assert cpu_share(cloche, "1") > small


@pytest.mark.parametrize(("cpus", "seen"), [("0.5", 1), ("1", 1), ("2", 2)])
def test_task_sees_its_own_cpus(cloche, cpus, seen):
    if seen > len(os.sched_getaffinity(0)):
        pytest.skip(f"the host has fewer than {seen} CPUs")
    script = "nproc; python3 -c 'import os; print(os.cpu_count())'"
    assert output_of(cloche.sh(script, "--cpus", cpus)) == f"{seen}\n{seen}\n"


USER_FOLDERS = ["/home/user", "/tmp", "/var/tmp", "/dev/shm"]


@pytest.mark.parametrize(
    ("flags", "folders"),
    [([], USER_FOLDERS), (["--writable"], [*USER_FOLDERS, "/etc", "/dev"])],
    ids=["user", "root"],
)
def test_disk_filler(cloche, neighbour, flags, folders):
    script = f"""
    for folder in {" ".join(folders)}; do
        rm -f "$last"; last=$folder/fill
        head -c 4M /dev/zero > "$last" && ! head -c 64M /dev/zero > "$last" && echo "$folder"
    done"""
    result = cloche.sh(script, "--disk", "8M", *flags)
    assert result["stdout"].split() == folders
    assert result["stderr"].count("No space left") == len(folders)
    assert result["limits_reached"] == ["disk"]


def test_one_disk_limit_covers_all_folders(cloche):
    script = "head -c 5M /dev/zero > a && echo one && head -c 5M /dev/zero > /tmp/b && echo two"
    assert cloche.sh(script, "--disk", "8M")["stdout"] == "one\n"
    assert output_of(cloche.sh(script, "--disk", "12M")) == "one\ntwo\n"


def test_inode_filler(cloche):
    source = """
import errno
try:
    for made in range(3000):
        open(f"/tmp/{made}", "w").close()
except OSError as error:
    assert error.errno == errno.ENOSPC
print(made)
"""
    assert output_of(cloche.python(source, "--disk", "64M")) == "2999\n"

    result = cloche.python(source, "--disk", "8M")
    assert 1024 <= int(output_of(result)) < 1100
    assert result["limits_reached"] == ["inodes"]


def test_output_flood(cloche, neighbour):
    result = cloche.sh(
        "yes out & yes err >&2", "--max-output", "64K", "--timeout", str(cloche.slowdown)
    )
    assert (result["ended_by"], result["truncated"]) == ("timeout", True)
    assert (result["stdout"], result["stderr"]) == ("out\n" * 16384, "err\n" * 16384)


@pytest.mark.parametrize(("size", "truncated"), [(1000, False), (1001, True), (8 * MIB, True)])
def test_output_is_cut_exactly_and_the_task_finishes(cloche, size, truncated):
    done = cloche.run("--max-output", "1000", "--", "head", "-c", str(size), "/dev/zero")
    assert (done.returncode, done.stdout) == (0, bytes(1000))
    assert (b"truncated" in done.stderr) == truncated
