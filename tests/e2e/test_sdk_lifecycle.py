"""Creating, listing, timeouts, pauses, snapshots and forks, through the Python SDK."""

import itertools
import time
from datetime import UTC, datetime

import pytest
from e2b import NotFoundException, Sandbox, SandboxException, SandboxQuery, SandboxState
from harness import wait_until
from sdks import IS_OLDER, newer_only

pytestmark = [pytest.mark.contract, pytest.mark.both_sdks]

COUNTER = "n=0; while read line; do echo $((++n)) $line > reply; done"


def ids(query=None, **options):
    pages, found = Sandbox.list(query, **options), []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


def counted(sandbox, pid, word):
    """Asks the process that runs COUNTER, whose count is only in its memory."""
    sandbox.commands.send_stdin(pid, word + "\n")
    return int(
        wait_until(
            lambda: (
                sandbox.files.exists("reply")
                and word in (text := sandbox.files.read("reply"))
                and text
            ),
            "a reply",
        ).split()[0]
    )


def test_info_lists_and_kill(serve, container):
    serve(container)
    first = Sandbox.create(metadata={"team": "a b&c=%2F ü"}, timeout=100)
    between = datetime.now(UTC)
    others = [Sandbox.create(metadata={"team": "other"}).sandbox_id for _ in range(4)]
    info = first.get_info()
    assert (info.template_id, info.state, info.cpu_count, info.memory_mb) == (
        "base",
        SandboxState.RUNNING,
        1,
        1024,
    )
    assert 99 < (info.end_at - info.started_at).total_seconds() < 130
    assert ids(limit=2) == [*reversed(others), first.sandbox_id]
    assert ids(SandboxQuery(metadata=info.metadata)) == [first.sandbox_id]
    if "started_after" in SandboxQuery.__annotations__:
        assert ids(SandboxQuery(started_after=between), order="asc", limit=3) == others
    first.pause()
    assert ids(SandboxQuery(state=[SandboxState.PAUSED])) == [first.sandbox_id]
    assert len(ids(SandboxQuery(state=[SandboxState.PAUSED, SandboxState.RUNNING]))) == 5

    assert (first.kill(), first.kill(), first.is_running()) == (True, False, False)
    for call in first.get_info, first.connect, first.pause:
        with pytest.raises(NotFoundException):
            call()
    with pytest.raises(SandboxException, match="missing"):
        Sandbox.create("missing")


def test_timeouts(serve, container):
    serve(container)
    kept, brief = Sandbox.create(timeout=2), Sandbox.create(timeout=1000)
    sleepy = Sandbox.create(timeout=2, lifecycle={"on_timeout": "pause", "auto_resume": True})
    sleepy.files.write("note", "kept")
    Sandbox.connect(kept.sandbox_id, timeout=500)
    Sandbox.connect(kept.sandbox_id, timeout=1)
    brief.set_timeout(2)
    wait_until(lambda: not brief.is_running(), "the timeout")
    wait_until(lambda: sleepy.get_info().state == SandboxState.PAUSED, "the pause")
    assert (kept.is_running(), sleepy.is_running()) == (True, False)
    assert (sleepy.files.read("note"), sleepy.is_running()) == ("kept", True)


def test_metrics(service):
    sandbox = Sandbox.create(**service.patient)
    sandbox.files.write("large", bytes(5_000_000))
    sandbox.commands.run("while :; do :; done", background=True)

    def busy_with_the_whole_file():
        return [s for s in sandbox.get_metrics() if s.cpu_used_pct > 10 and s.disk_used >= 5e6]

    sample, *_ = wait_until(busy_with_the_whole_file, "a busy sample")
    assert (sample.cpu_count, sample.mem_total, sample.disk_total) == (1, 2**30, 10 * 2**30)
    assert sample.mem_used > 0
    assert sandbox.get_metrics(end=datetime(2020, 1, 1, tzinfo=UTC)) == []


def test_pause_keeps_processes_and_files(service):
    sandbox = Sandbox.create(envs={"A": "kept"}, **service.patient)
    pid = sandbox.commands.run(COUNTER, background=True, stdin=True, timeout=0).pid
    identity = sandbox.commands.run("hostname; cat /etc/machine-id").stdout
    rounds = 2 if service.cloche.engine == "emulated" else 50
    for turn in range(1, rounds + 1):
        sandbox.files.write(f"round/{turn}", str(turn))
        assert counted(sandbox, pid, f"<{turn}>") == turn
        answers = (sandbox.pause(**service.patient), sandbox.is_running(), sandbox.pause())
        assert answers == ((None, False, None) if IS_OLDER else (True, False, False))
        sandbox.connect(**service.patient)
    *state, date = sandbox.commands.run(
        "hostname; cat /etc/machine-id round/*; echo $A; date +%s"
    ).stdout.splitlines(True)
    assert "".join(state) == identity + "".join(sorted(map(str, range(1, rounds + 1)))) + "kept\n"
    assert abs(int(date) - time.time()) < 2 * service.cloche.slowdown


def test_frozen_container_does_not_run(serve, container):
    serve(container)
    sandbox = Sandbox.create()
    sandbox.commands.run("while :; do date +%s.%N >> ticks; sleep 0.02; done", background=True)
    sandbox.commands.run("until [ -s ticks ]; do sleep 0.02; done")
    sandbox.pause()
    time.sleep(1)
    sandbox.connect()
    ticks = [float(tick) for tick in sandbox.commands.run("sleep 0.2; cat ticks").stdout.split()]
    assert max(later - earlier for earlier, later in itertools.pairwise(ticks)) > 0.9
    if not IS_OLDER:
        with pytest.raises(SandboxException, match="cannot copy memory"):
            sandbox.fork()


def test_files_alone_can_be_saved(service):
    sandbox = Sandbox.create(**service.patient)
    sandbox.files.write("note", "text", **newer_only(metadata={"kind": "note"}))
    script = """ln -s note link; echo t > /tmp/t; echo s > /dev/shm/s; sudo sh -c '
    rm -r /usr/share/git-core /etc/issue; mkdir /usr/share/git-core
    install -m 4711 -o 7 /bin/true /opt/tool'"""
    state = """cat link /tmp/t /dev/shm/s; ls /usr/share/git-core /etc/issue*
    stat -c '%a %u %s %Y' /opt/tool note"""
    sandbox.commands.run(script)
    sandbox.commands.run("sleep 600", background=True)
    before = sandbox.commands.run(state).stdout
    service.output("pause", "--files-only", sandbox.sandbox_id)
    sandbox.connect(**service.patient)
    assert (sandbox.commands.run(state).stdout, sandbox.commands.list()) == (before, [])
    assert IS_OLDER or sandbox.files.get_info("note").metadata == {"kind": "note"}


def test_snapshot_and_rollback(service):
    sandbox = Sandbox.create(envs={"A": "kept"}, **service.patient)
    pid = sandbox.commands.run(COUNTER, background=True, stdin=True, timeout=0).pid
    assert counted(sandbox, pid, "first") == 1
    snapshot = sandbox.create_snapshot(**service.patient).snapshot_id
    assert counted(sandbox, pid, "second") == 2
    assert [info.snapshot_id for info in sandbox.list_snapshots().next_items()] == [snapshot]

    service.output("rollback", sandbox.sandbox_id)
    copy = Sandbox.create(snapshot, **service.patient)
    assert (Sandbox.delete_snapshot(snapshot), Sandbox.delete_snapshot(snapshot)) == (True, False)
    for each in sandbox, copy:
        assert each.commands.run("cat reply; echo $A").stdout == "1 first\nkept\n"
        if service.isolation == "container":
            assert each.commands.list() == []
        else:
            assert counted(each, pid, "again") == 2
