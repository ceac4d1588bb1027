"""cloche mcp, through the official SDK's client."""

import base64
import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path

import anyio
import pytest
from conftest import engine
from harness import HOME, PNG_MAGIC, children_of, signed, wait_until
from leftovers import only_keeper
from mcp import Client, StdioServerParameters

BASE = "--template=base"
STATUS = "curl -s -o /dev/null -w '%{http_code}' "


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: anyio.run(lambda: test(**fixtures)))


class Tools:
    def __init__(self, client):
        self.client = client

    async def text(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        return "".join(part.text for part in result.content)

    async def sh(self, command, fails=False, **arguments):
        return await self.text("run_command", fails, command=command, **arguments)

    async def py(self, code, fails=False):
        return await self.text("run_code", fails, code=code)


@asynccontextmanager
async def connect(cloche, *flags, mode="auto"):
    program, *words = map(str, [*cloche.prefix, cloche.program, "mcp", *flags])
    env = cloche.popen_options({})["env"]
    words.append(f"--isolation={cloche.isolation}")
    server = StdioServerParameters(command=program, args=words, env=env, cwd=os.getcwd())
    async with Client(server, mode=mode) as client:
        yield Tools(client)


def request(number, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@in_a_loop
async def test_code_keeps_its_state_and_plots_are_images(mode, revision):
    async with connect(engine("gvisor"), "--env=A=set", mode=mode) as tools:
        assert tools.client.protocol_version == revision
        names = [tool.name for tool in (await tools.client.list_tools()).tools]
        assert {"run_code", "run_command", "read_file", "write_file", "snapshot"} < set(names)
        assert await tools.py("import os; x = 6; print(os.environ['A'])") == "set\n"
        assert await tools.py("x * 7") == "42"
        assert await tools.text("run_code", code="[1, 2].length", language="javascript") == "2"
        assert "ZeroDivisionError" in (failure := await tools.py("1 / 0", fails=True))
        assert "\\x1b" not in failure

        plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('p.png'); plt.show()"
        for tool, arguments in ("run_code", {"code": plot}), ("read_file", {"path": "p.png"}):
            (image,) = (await tools.client.call_tool(tool, arguments)).content
            assert image.mime_type == "image/png"
            assert base64.b64decode(image.data).startswith(PNG_MAGIC)


@in_a_loop
async def test_files_snapshots_and_rollback(cloche):
    Path("given.txt").write_text("given\n")
    async with connect(cloche, BASE, "--in=given.txt", "--out=out", "--receipt=receipt") as tools:
        await tools.text("write_file", path="dir/é a?.txt", content="first")
        await tools.sh("echo more >> given.txt; sleep 600 >/dev/null 2>&1 & echo $! > /tmp/pid")
        has_memory = "but not" not in await tools.text("snapshot", name="one")
        assert has_memory == (cloche.isolation != "container")
        await tools.sh("kill $(cat /tmp/pid); rm -r dir; touch later")
        assert "the snapshots are: one" in await tools.text("rollback", fails=True, name="two")
        await tools.text("rollback")
        assert await tools.text("read_file", path="dir/é a?.txt") == "first"
        await tools.sh("grep -q sleep /proc/$(cat /tmp/pid)/comm", fails=not has_memory)
    assert sorted(path.name for path in Path("out").rglob("*.txt")) == ["given.txt", "é a?.txt"]
    assert (Path("out/given.txt").read_text(), Path("out/later").exists()) == (
        "given\nmore\n",
        False,
    )
    assert cloche.command("verify", "receipt").returncode == 0
    changes = [entry.get("change") for entry in signed("receipt")["sandboxes"]]
    assert changes == [None, "snapshotted", "rolled_back", "closed"]
    assert [*HOME.glob("images/*/saved/*"), *HOME.glob("live/*")] == []


@in_a_loop
async def test_long_output_is_cut_and_errors_say_what_to_do(container):
    async with connect(container, BASE, "--max-output=1K", "--timeout=2s") as tools:
        text = await tools.sh("seq 500000 | tee numbers")
        assert text.startswith("1\n2\n") and text.endswith("499999\n500000\n") and len(text) < 1200
        assert "3387871 bytes of output were cut here" in text
        assert "with the offset 1024" in await tools.text("read_file", path="numbers")
        assert await tools.text("read_file", path="numbers", offset=3388888) == "500000\n"
        assert await tools.sh(r"printf '\033[2J\377'") == "\\x1b[2J\\xff"

        await tools.text("write_file", path="bin", content="AAEC", encoding="base64")
        for tool, arguments, advice in (
            ("read_file", {"path": "bin"}, "examine it with run_code"),
            ("read_file", {"path": "missing"}, "use run_command with ls"),
            ("run_command", {"command": "exit 3"}, "exit status 3"),
            ("run_command", {"cmd": "true"}, "'command' is missing"),
            ("run_command", {"command": "true", "allow": "*"}, "no argument 'allow'"),
            ("run_code", {"code": "1", "language": "r"}, "javascript"),
            ("rollback", {}, "take one first"),
            ("run_command", {"command": "echo so far; sleep 600"}, "so far\n[It was stopped"),
        ):
            assert advice in await tools.text(tool, fails=True, **arguments)
        await tools.sh("grep -x sleep /proc/*/comm", fails=True)


@in_a_loop
async def test_cancellation_stops_the_work_and_keeps_the_state(container):
    async with connect(container, "--timeout=10m") as tools:
        await tools.py("kept = 1")
        for work in (
            tools.sh("touch began; sleep 600"),
            tools.py("open('also', 'w')\nwhile 1: pass"),
        ):
            with anyio.move_on_after(1.5) as scope:
                await work
            assert scope.cancelled_caught
        with anyio.fail_after(25):
            assert await tools.py("kept") == "1"
            assert await tools.sh("ls; grep -x sleep /proc/*/comm || true") == "also\nbegan\n"


@in_a_loop
async def test_policy_is_the_operator_s_and_a_rollback_does_not_launder(container, world):
    flags = ["--allow=api.test", "--allow=other.test"]
    flags += ["--private-host=api.test", "--cleared-host=api.test"]
    async with connect(world.host(container), BASE, *flags) as tools:
        await tools.text("snapshot")
        assert await tools.sh(STATUS + "http://other.test") == "200"
        assert "server with --allow files.test:80" in await tools.sh(STATUS + "http://files.test")
        assert await tools.sh(STATUS + "http://api.test") == "200"
        await tools.text("rollback")
        assert "not cleared for private data" in await tools.sh(STATUS + "http://other.test")
    assert [host for _, host, _ in world.seen()] == ["other.test", "api.test"]


@in_a_loop
async def test_snapshot_leaves_a_connection_open(gvisor, world):
    talker = "exec 3<>/dev/tcp/api.test/7000; read -r <go; echo later >&3; head -n 2 <&3 >heard"
    async with connect(world.host(gvisor), BASE, "--allow=api.test:7000") as tools:
        await tools.sh(f"mkfifo go heard; bash -c '{talker}' >/dev/null 2>&1 &")
        wait_until(lambda: world.streams, "the connection")
        await tools.text("snapshot")
        assert await tools.sh("echo >go; cat heard") == "welcome\nlater\n"


@in_a_loop
async def test_out_of_memory_and_a_large_file_lose_nothing(cloche):
    async with connect(cloche) as tools:
        await tools.sh("head -c 1100M /dev/zero > big")
        for tool, hog in (tools.sh, "python3 -c 'b\"x\" * 2**31'"), (tools.py, "b'x' * 2**31"):
            assert "out of memory: the sandbox reached its limit of 1 GiB" in await tool(
                hog, fails=True
            )
        assert await tools.sh("wc -c < big") == f"{1100 << 20}\n"


@in_a_loop
async def test_sandbox_that_dies_is_replaced(gvisor):
    async with connect(gvisor, BASE) as tools:
        await tools.sh("touch kept")
        await tools.text("snapshot")
        # A server sweeps copies of the runtime that are a day old, unless they are in use.
        for kit in HOME.glob("kits/*"):
            os.utime(kit, (0, 0))
        with gvisor.serve("base=0"):
            os.kill(children_of(only_keeper())[0], signal.SIGKILL)
        text = await tools.sh("ls", fails=True)
        assert "it crashed" in text and "use rollback" in text
        assert await tools.sh("ls") == "[No output.]"
        await tools.text("rollback")
        assert await tools.sh("ls") == "kept\n"


def test_bad_messages_get_errors_and_the_rest_are_served(container):
    stateless = {"_meta": {"io.modelcontextprotocol/protocolVersion": "1999-01-01"}}
    lines = [
        "{",
        "[]",
        "x" * (17 << 20),
        '{"id": 1, "method": "resources/list"}',
        json.dumps({"id": 2, "method": "tools/list", "params": stateless}),
        request(3, "approve"),
        "",
        request("last", "run_command", command="echo hi") + "\r",
    ]
    done = container.command("mcp", "--isolation=container", BASE, input="\n".join(lines).encode())
    *errors, last = map(json.loads, done.stdout.splitlines())
    codes = [error["error"]["code"] for error in errors]
    assert codes == [-32700, -32600, -32600, -32601, -32022, -32602]
    assert (last["id"], last["result"]["content"][0]["text"]) == ("last", "hi\n")
    for flag in "--writable", "--template=missing":
        assert container.command("mcp", flag).returncode == 125


def test_server_leaves_it_alone_and_sigkill_leaves_nothing(container):
    words = ["mcp", "--isolation=container", BASE]
    with container.background(*words, stdin=subprocess.PIPE, bufsize=0) as process:

        def use(tool):
            process.stdin.write(request(1, tool).encode() + b"\n")
            return json.loads(process.stdout.readline())["result"]["isError"]

        assert not use("snapshot")
        with container.serve("base=0"):
            assert not use("rollback")
        process.kill()
    wait_until(lambda: not [*HOME.glob("live/*")], "the sandbox to end")
    assert container.command(*words).returncode == 0
    assert [*HOME.glob("images/*/saved/*")] == []


@in_a_loop
async def test_session_joins_a_task_and_its_private_inputs_label_what_comes_out(gvisor):
    task = gvisor.command("task", "create", "--prompt=p").stdout.decode().strip()
    Path("given").write_text("given")
    os.setxattr("given", "user.cloche.labels", b"private")
    async with connect(gvisor, BASE, f"--task={task}", "--in=given", "--out=out") as tools:
        await tools.sh("cp given made")
        await tools.text("snapshot")
        await tools.text("rollback")
    lines = gvisor.command("log", "--json", task).stdout.splitlines()
    assert gvisor.command("task", "rm", task).returncode == 0
    events = [json.loads(line)["event"] for line in lines]
    assert events[1:5] == ["sandbox", "input", "command", "result"]
    assert events[5:] == ["lifecycle", "lifecycle", "artifact", "lifecycle"]
    assert b"private" in os.getxattr("out/made", "user.cloche.labels")


@in_a_loop
async def test_changes_to_a_repository_come_back_as_a_patch(container):
    Path("repo").mkdir()
    Path("repo/file").write_text("old\n")
    async with connect(container, BASE, "--in=repo", "--patch=changes.patch") as tools:
        await tools.text("write_file", path="repo/file", content="new\n")
    assert Path("changes.patch").read_text().endswith("-old\n+new\n")
