"""Long-lived sandboxes from the command line."""

import json
import os
import pty
import signal
import subprocess
import termios
import tty
from pathlib import Path

import pytest
from conftest import engine

pytestmark = pytest.mark.quick


@pytest.fixture
def plain(serve, container):
    return serve(container)


def test_exec(service):
    sandbox, data = service.output("create", "--env=A=made", "--metadata=k=v"), os.urandom(600_000)

    def execute(*words, **options):
        done = service.cloche.command("exec", sandbox, *words, **options)
        return done.returncode, done.stdout, done.stderr

    assert execute("--", "cat", input=data) == (0, data, b"")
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
