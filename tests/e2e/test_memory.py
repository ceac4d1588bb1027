"""At the memory limit the task's largest process dies, and nothing else does."""

import itertools
import re
from pathlib import Path

import pytest
from conftest import FAST_TIERS
from e2b import CommandExitException
from e2b_code_interpreter import Sandbox
from harness import PATIENCE, ROUNDS, children_of, output_of, third_party, wait_until
from hogs import HOGS, NOTICE


@pytest.mark.slow
@pytest.mark.tiers(*FAST_TIERS)
def test_no_hog_loses_the_sandbox(service):
    """Each round has 16 hogs."""
    sandbox = Sandbox.create(timeout=3600, **service.patient)
    sandbox.files.write("earlier", "kept")
    pid = sandbox.commands.run("exec sleep 9999", background=True, timeout=0).pid
    bystander = sandbox.create_code_context()
    sandbox.run_code("kept = 42", context=bystander)

    for _, (name, source) in itertools.product(range(ROUNDS), HOGS.items()):
        print(name)
        sandbox.files.write("hog.py", source)
        with pytest.raises(CommandExitException, match=NOTICE.format("1 GiB")):
            sandbox.commands.run("python3 hog.py", timeout=PATIENCE)
        assert NOTICE.format("1 GiB") in sandbox.run_code(source, timeout=PATIENCE).error.value

        assert sandbox.run_code("len(b'x' * 500_000_000)").text == "500000000"
        assert sandbox.files.read("earlier") == "kept"
        if name == "file in memory":  # which no process has mapped, so that it makes none large
            sandbox.run_code("kept = 42", context=bystander)
        assert sandbox.run_code("kept", context=bystander).text == "42"
        assert sandbox.commands.run(f"grep -ac ^sleep /proc/{pid}/cmdline").stdout == "1\n"


# It stops by itself after 2^12 processes, in case the limit should not hold.
BOMB = """
bomb() { if [ $1 -gt 0 ]; then bomb $(($1 - 1)) & bomb $(($1 - 1)) & fi; while :; do :; done; }
(bomb 12) 2>&- >&- &
"""


@pytest.mark.contract
def test_fork_bomb_under_run_returns_its_artifacts(cloche):
    script = f"echo kept > note; {BOMB} wait"
    result = cloche.sh(script, "--out=out", f"--timeout={4 * cloche.slowdown}")
    assert result["ended_by"] in ("timeout", "memory"), result
    assert Path("out/note").read_text() == "kept\n"


@pytest.mark.slow
@pytest.mark.tiers(*FAST_TIERS)
def test_fork_bomb_can_be_killed_and_files_come_back(service):
    sandbox = Sandbox.create("base", timeout=3600, **service.patient)
    sandbox.files.write("note", "kept")
    script = BOMB.replace("2>&-", "2>refused") + "wait"
    bomb = sandbox.commands.run(script, background=True, timeout=0)
    wait_until(
        lambda: sandbox.files.exists("refused") and sandbox.files.read("refused"), "the limit"
    )
    assert (sandbox.files.read("note"), bomb.kill()) == ("kept", True)

    def has_calmed():
        return int(sandbox.commands.run("ls -d /proc/[0-9]* | wc -l").stdout) < 20

    wait_until(has_calmed, "the bomb's processes to end")


@pytest.mark.contract
@pytest.mark.quick
def test_guest_sees_its_own_size(cloche):
    programs = third_party("node").parents[1]
    script = """
    grep MemTotal /proc/meminfo; free -m | grep Mem:
    /opt/programs/bin/node -p 'os.totalmem() + " " + v8.getHeapStatistics().heap_size_limit'
    /opt/programs/bin/java -XX:+PrintFlagsFinal -version 2>&1 | grep -w MaxHeapSize"""
    flags = ["--memory=256M", f"--mount={programs}:/opt/programs", "--env=OPENSSL_CONF=/dev/null"]
    if cloche.isolation == "microvm":  # which would copy the folder
        script, flags = script.splitlines()[1], flags[:1]
    meminfo, free, *others = map(str.split, output_of(cloche.sh(script, *flags)).splitlines())
    assert (meminfo[1], free[1]) == (str(256 << 10), "256")
    assert 128 < int(free[-1]) <= 256  # what is available
    if others:
        (total, node_heap), java = others
        assert int(total) == 256 << 20
        assert int(node_heap) < 512 << 20  # it counts its young generation on top
        assert int(java[3]) <= 128 << 20


def test_gvisor_s_threads_follow_the_cpus(gvisor):
    """Never fewer than two, with which gVisor was made to run."""
    with gvisor.start("--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        pending, words = [process.pid], b""
        while pending:
            words += Path(f"/proc/{(pid := pending.pop())}/cmdline").read_bytes()
            pending += children_of(pid)
    assert re.findall(rb"--cpu-num[=\0](\d+)", words) == [b"2"]
