"""Long-lived sandboxes from the command line."""

import json
import os
import pty
import signal
import subprocess
import termios
import tty
from hashlib import sha256
from pathlib import Path

import pytest
from conftest import engine
from own_logs import logged

pytestmark = pytest.mark.quick


@pytest.fixture
def plain(serve, container):
    return serve(container)


def test_exec(service):
    sandbox, data = service.output("create", "--env=A=made", "--metadata=k=v"), os.urandom(2**21)

    def execute(*words, **options):
        done = service.cloche.command("exec", sandbox, *words, **options)
        return done.returncode, done.stdout, done.stderr

    assert execute("--", "tee", "/dev/stderr", input=data) == (0, data, data)
    assert execute("head", "-c5", input=data) == (0, data[:5], b"")
    script = "echo $A $B $PWD $USER >&2; exit 3"
    assert execute("--user=root", "--cwd=/etc", "--env=B=own", "sh", "-c", script) == (
        3,
        b"",
        b"made own /etc root\n",
    )
    assert (execute("missing")[0], execute("sh", "-c", "kill -9 $$")[0]) == (127, 137)
    with service.cloche.background("exec", sandbox, "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 143
    (listed,) = json.loads(service.output("ls", "--json"))
    assert (listed["sandboxID"], listed["metadata"], listed["isolation"]) == (
        sandbox,
        {"k": "v"},
        service.isolation,
    )


def test_slow_reader_holds_the_command_back(plain):
    sandbox, mebibyte = plain.output("create"), 2**20
    script = "for i in $(seq 32); do head -c1M /dev/zero; echo $i > written; done"
    with plain.cloche.background("exec", sandbox, "sh", "-c", script) as process:
        assert process.stdout.read(mebibyte) == bytes(mebibyte)
        assert int(plain.output("exec", sandbox, "sh", "-c", "sleep 1; cat written") or 0) < 8
        assert process.stdout.read() == bytes(31 * mebibyte)
        assert process.wait(30) == 0


def test_shell(plain):
    ours, theirs = pty.openpty()
    usual = termios.tcgetattr(theirs)
    with plain.cloche.background(
        "shell", plain.output("create"), stdin=theirs, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.read(1)
        assert not termios.tcgetattr(theirs)[tty.LFLAG] & termios.ICANON
        os.write(ours, b"test -t 0 && echo $((6 * 7)); exit 5\n")
        assert (b"42\r\n" in process.stdout.read(), process.wait(30)) == (True, 5)
    assert termios.tcgetattr(theirs) == usual
    os.close(ours)
    os.close(theirs)


def test_cp(plain):
    sandbox = plain.output("create")
    Path("tree/empty").mkdir(parents=True)
    Path("tree/a b?").write_bytes(data := os.urandom(600_000))
    plain.output("cp", "tree", f"{sandbox}:")
    plain.output("cp", "tree/a b?", f"{sandbox}:tree/renamed")
    plain.output(
        "exec", sandbox, "sh", "-c", "cd tree; ln -s /etc link; mkdir .git; touch .git/config"
    )

    done = plain.cloche.command("cp", f"{sandbox}:tree", "back")
    assert (done.returncode, done.stderr.count(b"left out")) == (0, 2)
    assert {path.name: path.is_dir() or path.read_bytes() for path in Path("back").iterdir()} == {
        "empty": True,
        "a b?": data,
        "renamed": data,
    }
    done = plain.cloche.command("cp", "--max-size=1K", f"{sandbox}:tree/renamed", ".")
    assert (done.returncode, [*Path().glob("renamed"), *Path().glob(".cloche-*")]) == (125, [])


def test_cp_of_many_files_labels_and_logs_each(plain):
    """They fill several batches, by their number and by their size, and some fit in none."""
    sizes = [0, 1 << 20, (1 << 20) + 1, *[900_000] * 5, *[10] * 1030]
    files = {f"tree/{n // 500}/{n:04}": os.urandom(size) for n, size in enumerate(sizes)}
    for path, data in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    private = "tree/2/1035"
    os.setxattr(private, "user.cloche.labels", b"private")
    sandbox = plain.output("create")
    plain.output("cp", "tree", f"{sandbox}:")
    Path("back").mkdir()
    plain.output("cp", f"{sandbox}:tree", "back")

    assert {path: Path("back", path).read_bytes() for path in files} == files
    assert os.getxattr("back/tree/0/0000", "user.cloche.labels") == b"untrusted,private"
    digests = sorted((path, sha256(data).hexdigest()) for path, data in files.items())
    for event, top in ("input", "./"), ("artifact", "/home/user/"):
        log = logged(plain.home, sandbox, event)
        assert sorted((each["path"].removeprefix(top), each["sha256"]) for each in log) == digests
    inputs = logged(plain.home, sandbox, "input")
    assert [each["path"] for each in inputs if "private" in each["labels"]] == [f"./{private}"]

    done = plain.cloche.command("cp", "--max-size=25", f"{sandbox}:tree/1", "few")
    assert (done.returncode, sorted(os.listdir("few"))) == (125, ["0500", "0501"])
    plain.output("cp", f"{sandbox}:/proc/sys/fs/inotify", "unsized")
    assert int(Path("unsized/max_queued_events").read_text()) > 0


def test_snapshot_fork_and_rollback(serve):
    service = serve(engine("gvisor"))
    sandbox = service.output("create", "base")
    service.output("exec", sandbox, "sh", "-c", "echo one > note")
    assert service.output("snapshot", "--name=first", sandbox) == "first"
    service.output("exec", sandbox, "sh", "-c", "echo two > note")
    copies = [
        *service.output("fork", "--count=2", sandbox).split(),
        service.output("create", "first"),
    ]
    service.output("rollback", sandbox, "first")
    assert [service.output("exec", each, "cat", "note") for each in (*copies, sandbox)] == [
        "two",
        "two",
        "one",
        "one",
    ]
    assert "first" in service.output("ls", "--snapshots")
    service.output("rm", *copies)
    assert [line.split()[:2] for line in service.output("ls").splitlines()[1:]] == [
        [sandbox, "running"]
    ]


def test_errors_name_the_cause(plain, container):
    cases = {
        ("exec", "0" * 20, "true"): "was not found",
        ("rm", "nonsense"): "was not found",
        ("create", "--secret=NOT_SET@a.test"): "cloche secret set NOT_SET",
        ("create", "--memory=1K"): "--memory must be",
        ("cp", "a", "b"): "ID:PATH",
        ("pause",): "cloche pause --help",
    }
    for words, complaint in cases.items():
        done = plain.cloche.command(*words)
        assert (done.returncode, complaint in done.stderr.decode()) == (125, True), words
    assert b"start one with 'cloche serve'" in container.command("ls").stderr
