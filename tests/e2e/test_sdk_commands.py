"""Commands and terminals, through the Python SDK."""

import asyncio
import base64
import json
import os
import struct
from contextlib import suppress

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    TimeoutException,
)
from harness import wait_until
from sdks import IS_OLDER

pytestmark = [pytest.mark.both_sdks, pytest.mark.quick]


def test_output_status_users_and_variables(service):
    sandbox = Sandbox.create(envs={"A": "sandbox", "B": "sandbox"}, **service.patient)
    run, pieces = sandbox.commands.run, []
    result = run("echo ü; sleep 0.3; echo two > /dev/stdout; echo err >&2", on_stdout=pieces.append)
    assert (pieces, result.stderr, result.exit_code) == (["ü\n", "two\n"], "err\n", 0)
    assert run("seq 200000").stdout.split() == [str(n) for n in range(1, 200001)]
    with pytest.raises(CommandExitException) as failure:
        run("echo before; exit 3")
    assert (failure.value.exit_code, failure.value.stdout) == (3, "before\n")

    script = "echo $(whoami) $PWD $HOME $A $B $E2B_SANDBOX_ID"
    assert (
        run(script, envs={"B": "own"}).stdout
        == f"user /home/user /home/user sandbox own {sandbox.sandbox_id}\n"
    )
    assert run(script, user="root", cwd="/etc").stdout.startswith("root /etc /root sandbox sandbox")
    with pytest.raises(InvalidArgumentException, match="/missing"):
        run("true", cwd="/missing")
    with pytest.raises(AuthenticationException, match="nobody-at-all"):
        run("true", user="nobody-at-all")


@pytest.mark.contract
def test_sudo_is_root_only_inside(service):
    run = Sandbox.create(**service.patient).commands.run
    assert run("touch /etc/made || sudo sh -c 'touch /etc/made && id -u'").stdout == "0\n"
    assert not os.path.exists("/etc/made")
    for forbidden in "mount -t tmpfs none /mnt", "hostname other", "head -c1 /proc/1/mem":
        with pytest.raises(CommandExitException):
            run(f"sudo {forbidden}")


def test_background_input_and_reattaching(service):
    commands = Sandbox.create(**service.patient).commands
    script = "head -c 8; echo closed" if IS_OLDER else "cat; echo closed"
    cat = commands.run(script, background=True, stdin=True)
    assert [(p.pid, p.args[-1]) for p in commands.list()] == [(cat.pid, script)]
    cat.disconnect()
    again = commands.connect(cat.pid)
    commands.send_stdin(cat.pid, "one ")
    if hasattr(commands, "stream_input"):
        commands.stream_input(cat.pid, ["tw", b"o "])
    else:
        commands.send_stdin(cat.pid, "two ")
    if not IS_OLDER:
        commands.close_stdin(cat.pid)
    assert (again.wait().stdout, commands.list()) == ("one two closed\n", [])
    assert commands.run("cat; echo no input").stdout == "no input\n"
    assert commands.run("sleep 600 & echo left running").stdout == "left running\n"
    with pytest.raises(NotFoundException):
        commands.connect(999999)


def test_ended_command_gives_its_status_and_last_output(service):
    """The unit test ended_commands has the 30 s and the bounds."""
    sandbox = Sandbox.create(**service.patient)
    commands = sandbox.commands

    def ended(script):
        command = commands.run(script, background=True, stdin=True)
        command.disconnect()
        wait_until(lambda: commands.list() == [], "the command to end")
        return command.pid

    pid = ended("seq 100000; echo why >&2; exit 3")
    for _ in range(2):
        with pytest.raises(CommandExitException) as failure:
            commands.connect(pid).wait()
        assert (failure.value.exit_code, failure.value.stderr) == (3, "why\n")
        assert failure.value.stdout == "".join(f"{n}\n" for n in range(1, 100001))[-65536:]
    assert (commands.list(), commands.kill(pid)) == ([], False)
    with pytest.raises(NotFoundException):
        commands.send_stdin(pid, "late")

    # A child that holds the output delays the end, and must not hide what came before.
    assert commands.connect(ended("echo first; sleep 600 &")).wait().stdout == "first\n"

    terminal, shown = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.send_stdin(terminal.pid, b"echo $((6 * 7)); exit\n")
    terminal.wait()
    assert sandbox.pty.connect(terminal.pid).wait(on_pty=shown.append).exit_code == 0
    assert b"42\r\n" in b"".join(shown)


def test_ended_command_is_found_by_its_tag(service):
    """The SDKs have no way to give a tag."""
    info = service.request("POST", "/v2/sandboxes", {})[1]

    def call(method, message):
        body = json.dumps(message).encode()
        return service.request(
            "POST",
            f"/process.Process/{method}",
            struct.pack(">BI", 0, len(body)) + body,
            Content_Type="application/connect+json",
            E2b_Sandbox_Id=info["sandboxID"],
            E2b_Sandbox_Port="49983",
            X_Access_Token=info["envdAccessToken"],
        )[1]

    for word in "earlier", "later":
        seen = call("Start", {"process": {"cmd": "echo", "args": [word]}, "tag": "job"})
    assert base64.b64encode(b"later\n") in seen
    assert call("Connect", {"process": {"tag": "job"}}) == seen
    assert b"process with tag other not found" in call("Connect", {"process": {"tag": "other"}})


@pytest.mark.contract
def test_kill_and_timeout_reach_the_whole_tree(service):
    commands = Sandbox.create(**service.patient).commands

    def sleepers():
        return commands.run("pgrep -xc sleep; true").stdout.strip()

    tree = commands.run("sleep 600 & setsid -w sleep 600 & (sleep 600 &); wait", background=True)
    wait_until(lambda: sleepers() == "3", "the tree")
    assert commands.kill(tree.pid)
    with pytest.raises(CommandExitException) as failure:
        tree.wait()
    assert (failure.value.exit_code, commands.kill(tree.pid)) == (-1, False)
    with pytest.raises(TimeoutException):
        commands.run("sleep 600 & sleep 600", timeout=1)
    wait_until(lambda: sleepers() == "0", "the tree to end")


@pytest.mark.contract
def test_terminal_and_its_size(service):
    pty = Sandbox.create(**service.patient).pty
    terminal, shown = pty.create(PtySize(rows=24, cols=80), envs={"A": "set"}), []
    pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    pty.send_stdin(terminal.pid, b"echo $A:$(stty size):$(sudo -n id -u); exit\n")
    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"set:30 100:0\r\n" in b"".join(shown)
    other = pty.create(PtySize(rows=24, cols=80))
    assert (pty.connect(other.pid).pid, pty.kill(other.pid)) == (other.pid, True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_git_helpers(service):
    sandbox = Sandbox.create(**service.patient)
    git = sandbox.git
    git.init("origin", initial_branch="main")
    sandbox.files.write("origin/file", "text")
    git.add("origin")
    git.commit("origin", "first", author_name="Test", author_email="test@example.test")
    git.clone("/home/user/origin", "copy")
    status = git.status("copy")
    assert (status.current_branch, status.is_clean, sandbox.files.read("copy/file")) == (
        "main",
        True,
        "text",
    )


def test_async_sdk(service):
    async def scene():
        sandbox, events = await AsyncSandbox.create(**service.patient), asyncio.Queue()
        watch = await sandbox.files.watch_dir(".", events.put_nowait)
        await sandbox.files.write("note", "text")
        first = await asyncio.wait_for(events.get(), 30)
        await watch.stop()
        results = await asyncio.gather(
            *(sandbox.commands.run(f"cat note; echo {n}") for n in range(8))
        )
        assert (first.name, first.type.value) == ("note", "create")
        assert [result.stdout for result in results] == [f"text{n}\n" for n in range(8)]
        assert (await sandbox.is_running(), await sandbox.kill(), await sandbox.is_running()) == (
            True,
            True,
            False,
        )

    asyncio.run(scene())


@pytest.mark.contract
def test_no_path_leads_to_the_guest_s_limits(service):
    """envd follows the sandbox's links as root, even those into its own descriptors."""
    sandbox = Sandbox.create(**service.patient)
    sandbox.commands.run("mkdir real; touch real/pids.max; ln -s real link")
    assert sandbox.commands.run("ls", cwd="link", user="user").stdout == "pids.max\n"
    assert sandbox.files.exists("link/pids.max")
    for fd in range(12):
        for name in "pids.max", "memory.max":
            with suppress(SandboxException):
                assert not sandbox.files.exists(f"/proc/self/fd/{fd}/{name}", user="root")
    with pytest.raises(SandboxException, match="does not exist"):
        sandbox.commands.run("true", cwd=str(service.home))
