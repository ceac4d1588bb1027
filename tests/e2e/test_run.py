"""Commands: their streams, exit statuses and environment, and the README's example."""

import base64
import csv
import hashlib
import os
import pty
import select
import statistics
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from harness import PATIENCE, PNG_MAGIC, ROOT, output_of

pytestmark = pytest.mark.quick

EXAMPLES = ROOT / "examples"


def png_size(data):
    """Checks every chunk's CRC and that the pixels inflate."""
    assert data.startswith(PNG_MAGIC)
    chunks, rest = {}, data[8:]
    while rest:
        (length,) = struct.unpack(">I", rest[:4])
        body, (crc,) = rest[4 : 8 + length], struct.unpack(">I", rest[8 + length : 12 + length])
        assert zlib.crc32(body) == crc
        chunks[body[:4]] = chunks.get(body[:4], b"") + body[4:]
        rest = rest[12 + length :]
    assert b"IEND" in chunks
    assert len(set(zlib.decompress(chunks[b"IDAT"]))) > 10
    return struct.unpack(">II", chunks[b"IHDR"][:8])


@pytest.mark.contract
def test_csv_example(cloche):
    result = cloche.json(
        "--in", EXAMPLES / "sales.csv", "--out", "results", "--code", EXAMPLES / "quartiles.py"
    )

    with (EXAMPLES / "sales.csv").open() as file:
        amounts = [float(row["amount"]) for row in csv.DictReader(file)]
    printed = [float(line.split()[1]) for line in output_of(result).splitlines()]
    assert printed == pytest.approx(statistics.quantiles(amounts, method="inclusive"), abs=0.006)

    plot = Path("results/quartiles.png").read_bytes()
    assert png_size(plot) == (640, 480)
    assert os.listdir("results") == ["quartiles.png"]
    assert result["artifacts"] == [
        {"path": "quartiles.png", "size": len(plot), "sha256": hashlib.sha256(plot).hexdigest()}
    ]


@pytest.mark.contract
def test_json_result(cloche):
    result = cloche.sh("echo out; echo err >&2; exit 3")
    timings = result.pop("timings_ms")
    assert timings["total"] >= timings["exec"] > 0
    assert ("is emulated" in result.pop("notice", "")) == (cloche.engine == "emulated")
    assert result == {
        "exit_code": 3,
        "ended_by": "exit",
        "stdout": "out\n",
        "stderr": "err\n",
        "truncated": False,
        "limits_reached": [],
        "artifacts": [],
        "withheld": [],
        "artifacts_lost": False,
        "isolation": cloche.isolation,
        "engine": cloche.engine,
        "started_from": "snapshot" if cloche.isolation == "microvm" else "boot",
        "denied": [],
        "labels": ["trusted"],
    }


@pytest.mark.contract
def test_cold_start_uses_no_snapshot(cloche):
    result = cloche.sh("echo booted", "--cold")
    assert (output_of(result), result["started_from"]) == ("booted\n", "boot")


def test_auto_is_a_separate_kernel(container):
    assert (
        container.command("run", "--", "uname", "-r").stdout.strip() != os.uname().release.encode()
    )
    assert container.run("--", "uname", "-r").stdout.strip() == os.uname().release.encode()


def test_json_keeps_bytes_that_are_not_text(container):
    result = container.sh(r"printf 'a\0\xff\xc3\xa9'")
    assert result["stdout"] == "a\0\ufffdé"
    assert base64.b64decode(result["stdout_base64"]) == b"a\0\xff\xc3\xa9"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["true"], 0, b""),
        (["sh", "-c", "exit 255"], 255, b""),
        (["sh", "-c", "kill -TERM $$"], 143, b""),
        (["no-such-program"], 127, b"cannot run no-such-program"),
        (["/etc/passwd"], 126, b"Permission denied"),
    ],
)
def test_exit_status(cloche, command, status, message):
    done = cloche.run("--", *command)
    assert done.returncode == status
    assert message in done.stderr if message else not done.stderr


def test_json_says_why_a_command_did_not_start(container):
    result = container.json("--", "nope")
    assert result["exit_code"] == 127
    assert result["stderr"] == "cannot run nope in the template 'base': not found"


def test_arguments_stay_text(cloche):
    words = ["", "two words", "$(id)", "*", "--json", "é\n", "x" * 100_000]
    done = cloche.run("--", "printf", r"%s\0", *words)
    assert done.stdout.decode().split("\0")[:-1] == words


def test_base_template_has_its_tools(cloche):
    script = "git --version && curl --version && pip --version && command -v sudo && ls -l /etc"
    assert "passwd" in output_of(cloche.sh(script))


@pytest.mark.contract
def test_streams_are_live(cloche):
    script = 'read -r a; echo "$a" > /dev/stdout; read -r b; echo "$b" > /dev/stderr'
    with cloche.start("--", "bash", "-c", script, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"one\n")
        assert process.stdout.readline() == b"one\n"
        process.stdin.write(b"two\n")
        assert process.stderr.readline() == b"two\n"
        assert process.wait(PATIENCE) == 0  # though its input is still open


@pytest.mark.contract
def test_100_mb_through_the_streams(cloche):
    data = os.urandom(100_000_000)
    done = cloche.run("--max-output", "100M", "--", "cat", input=data)
    assert done.returncode == 0
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()


def test_slow_reader_gets_everything(container):
    # More than the keeper holds, so that some is still in the guest when the task has exited.
    size = 680_000
    with container.start("--", "head", "-c", str(size), "/dev/zero") as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(3)
        assert process.communicate(timeout=PATIENCE) == (bytes(size), b"")
        assert process.returncode == 0


def test_closed_output_is_a_broken_pipe_for_the_task(cloche):
    with cloche.start("--", "yes") as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert process.wait(PATIENCE) == 141


def test_output_that_cannot_be_written_is_an_error(container):
    with open("/dev/full", "wb") as full:
        done = container.run("--", "echo", "lost", stdout=full)
    assert done.returncode == 125
    assert b"No space left" in done.stderr


def test_only_the_given_environment(cloche):
    flags = ["--env", "A=1", "--env", "B=x=y z", "--env", "A=2", "--env", "LANG=C"]
    result = cloche.json(*flags, "--", "env", env={"HOST_SECRET": "canary"})
    env = dict(line.split("=", 1) for line in output_of(result).splitlines())
    assert (env["A"], env["B"], env["LANG"], env["HOME"]) == ("2", "x=y z", "C", "/home/user")
    assert not {"HOST_SECRET", "CLOCHE_HOME"} & env.keys()


def test_terminal_gets_no_control_sequences_and_no_input(cloche):
    source = r"""
import fcntl, os, termios
os.write(1, b"\x1b]52;c;x\x07\xc2\x9b caf\xc3\xa9\n")
for target in (0, 1, "/dev/tty"):
    try:
        fd = os.open(target, os.O_RDWR) if isinstance(target, str) else target
        fcntl.ioctl(fd, termios.TIOCSTI, b"\n")
    except OSError:
        pass
"""
    assert cloche.run("--", "python3", "-c", source).stdout.startswith(b"\x1b]52")

    ours, theirs = pty.openpty()
    try:
        done = cloche.run("--", "python3", "-c", source, stdin=theirs, stdout=theirs)
        assert done.returncode == 0
        assert os.read(ours, 4096) == r"\x1b]52;c;x\x07\xc2\x9b café".encode() + b"\r\n"
        assert select.select([theirs], [], [], 0)[0] == []
    finally:
        os.close(ours)
        os.close(theirs)
