"""cloche mcp's edits, exports, background commands and named sandboxes, and its bounds."""

import base64
import codecs
import hashlib
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import anyio
from harness import HOME, PATIENCE, ROOT, signed, third_party, wait_until
from test_mcp import BASE, STATUS, connect, in_a_loop, request

SPREADSHEET = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


async def put(tools, path, data):
    content = base64.b64encode(data).decode()
    await tools.text("write_file", path=path, content=content, encoding="base64")


async def export(tools, path, **arguments):
    result = await tools.client.call_tool("export_file", {"path": path, **arguments})
    assert not result.is_error, result
    return result.content


async def get(tools, path):
    return base64.b64decode((await export(tools, path))[1].resource.blob)


async def edit(tools, path, old, new, fails=False, **arguments):
    return await tools.text("edit_file", fails, path=path, old_text=old, new_text=new, **arguments)


async def start(tools, command, **arguments):
    text = await tools.text("start_command", command=command, **arguments)
    return int(re.search(r"command (\d+)", text)[1])


@in_a_loop
async def test_an_edit_changes_only_what_it_names(gvisor):
    old, new = "a\né 🙂\nc\n", "a\nx\n🙂 y\nc\n"
    async with connect(gvisor, BASE) as tools:
        for mark, encoding in (
            (b"", "utf-8"),
            (codecs.BOM_UTF8, "utf-8"),
            (codecs.BOM_UTF16_LE, "utf-16-le"),
            (codecs.BOM_UTF16_BE, "utf-16-be"),
        ):
            for end in "\n", "\r\n":
                await put(tools, "f", mark + old.replace("\n", end).encode(encoding))
                assert f"é 🙂{end}" in await tools.text("read_file", path="f")
                assert "1 match in f, at line 1" in await edit(tools, "f", "a\né 🙂", "a\nx\n🙂 y")
                assert await get(tools, "f") == mark + new.replace("\n", end).encode(encoding)

        for before, old, new, after in (
            (b"a\r\nb\nb\r\nb", "b", "1\n2", b"a\r\n1\n2\n1\r\n2\r\n1\r\n2"),
            (b"a\r\nb\r\n", "a\r\nb", "c\r\nd\ne", b"c\r\nd\r\ne\r\n"),
            (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
            (codecs.BOM_UTF8 + b"a", "\ufeffa", "b", codecs.BOM_UTF8 + b"b"),
            (b"caf\xe9 a\r", " a", " b", b"caf\xe9 b\r"),
            (b"all", "all", "", b""),
        ):
            await put(tools, "f", before)
            await edit(tools, "f", old, new, replace_all=True)
            assert await get(tools, "f") == after

        latin = "thé a".encode("cp1252")
        for before, old, new, cause in (
            (b"a\rb\r", "a", "a\nc", "CR alone"),
            (latin, "a", "é", "not UTF-8"),
            (latin, "thé", "tea", "not UTF-8"),
            (latin, "th\\xe9", "tea", "spelled a byte as"),
            ("a".encode("utf-16-le"), "a", "bc", "no byte order mark"),
            ("a".encode("utf-32"), "a", "bc", "UTF-32"),
            (codecs.BOM_UTF16_LE + b"a\0\0\xd8", "a", "bc", "begins as UTF-16"),
            (codecs.BOM_UTF16_BE + b"\0a\0", "a", "bc", "begins as UTF-16"),
        ):
            await put(tools, "f", before)
            assert cause in await edit(tools, "f", old, new, fails=True)
            assert await get(tools, "f") == before
        await put(tools, "f", latin)
        assert "th\\xe9 a\n[The file is not UTF-8" in await tools.text("read_file", path="f")

        await put(tools, "f", b"one\n\ttwo\nooo\none\n")
        for old, new, advice in (
            ("one", "1", "at lines 1, 4; add the text around"),
            ("oo", "1", "more than once"),
            ("three", "3", "is not in the file; read"),
            ("    two\n", "2", "Its first line is at line 2"),
            ("", "0", "old_text is empty"),
            ("two", "two", "would change nothing"),
        ):
            assert advice in await edit(tools, "f", old, new, fails=True)
        assert await get(tools, "f") == b"one\n\ttwo\nooo\none\n"
        assert "does not exist" in await edit(tools, "missing", "a", "b", fails=True)


@in_a_loop
async def test_an_edit_keeps_links_and_owners_and_is_whole(gvisor):
    async with connect(gvisor, BASE, "--disk=64M") as tools:
        await tools.sh("echo old >real; chmod 751 real; sudo chown 4321:root real; ln -s real link")
        await edit(tools, "link", "old", "new")
        facts = await tools.sh("readlink link; stat -c '%a %u:%g' real; sudo cat real")
        assert facts == "real\n751 4321:0\nnew\n"

        await tools.sh("seq 2000000 >big")
        assert "at line 1999999" in await edit(tools, "big", "1999999\n", "")
        await tools.sh("cat /dev/zero >filler; truncate -s -1M filler")
        assert "No space" in await edit(tools, "big", "2000000\n", "", fails=True)
        await tools.sh("seq 2000000 | sed 1999999d | cmp - big")
        assert "cloche" not in await tools.sh("ls -A")


@in_a_loop
async def test_export_needs_no_option(gvisor):
    data = b"PK" + bytes(range(256)) * 4096
    async with connect(gvisor, BASE, "--receipt=receipt") as tools:
        await put(tools, "q 1/Sales.XLSX", data)
        _, attached = await export(tools, "q 1/Sales.XLSX")
        assert str(attached.resource.uri) == "cloche://default/home/user/q%201/Sales.XLSX"
        assert attached.resource.mime_type == SPREADSHEET
        assert base64.b64decode(attached.resource.blob) == data
        await tools.sh("echo %PDF-1.7 >/tmp/a.pdf; head -c 7M /dev/zero >large")
        assert (await export(tools, "/tmp/a.pdf"))[1].resource.mime_type == "application/pdf"
        assert "--out DIR" in await tools.text("export_file", fails=True, path="large")
        assert "directory" in await tools.text("export_file", fails=True, path="q 1")
    first = signed("receipt")["artifacts"][0]
    assert (first["path"], first["sha256"]) == ("q 1/Sales.XLSX", hashlib.sha256(data).hexdigest())


@in_a_loop
async def test_background_command_outlives_calls_and_is_read_in_parts(gvisor):
    async with connect(gvisor, BASE, "--max-output=1K", "--env=A=set") as tools:

        async def poll(number, fails=False, **arguments):
            return await tools.text("poll_command", fails, id=number, **arguments)

        await tools.sh("mkfifo go")
        slow = await start(tools, "echo $A; read -r <go; seq 600 >&2; exit 3")
        assert await poll(slow, wait=2) == "set\n[The command 1 is still running.]\n"
        assert await poll(slow, wait=0.0) == "[The command 1 is still running.]\n"
        await tools.sh("echo >go")
        end = await poll(slow, fails=True, offset=10**9, wait=PATIENCE)
        assert end == "[The command 1 ended with exit status 3.]\n"
        parts = [await poll(slow, fails=True, offset=4)]
        while "more bytes follow" in parts[-1]:
            parts.append(await poll(slow, fails=True))
        assert len(parts) == 3
        digits = "".join(re.sub(r"\D", "", part.split("[")[0]) for part in parts)
        assert digits == "".join(map(str, range(1, 601)))

        flood = await start(tools, "seq 500000")
        await poll(flood, offset=10**9, wait=PATIENCE)
        text = await poll(flood, offset=0)
        assert f"[{3388895 - 2**20} bytes before this were dropped" in text
        last = int(re.search(r"the offset (\d+)", text)[1])
        assert "500000\n[The command 2 ended with exit status 0" in await poll(flood, offset=last)

        stubborn = await start(tools, "trap '' TERM; sleep 600 & echo >go; wait")
        await tools.sh("cat go")
        assert "signal: Killed" in await tools.text("stop_command", id=stubborn)
        await tools.sh("grep -x sleep /proc/*/comm", fails=True)
        child = await start(tools, "(trap '' TERM; echo >go; sleep 600); true")
        await tools.sh("cat go")
        assert "signal: Terminated" in await tools.text("stop_command", id=child)
        await tools.sh("grep -x sleep /proc/*/comm", fails=True)
        assert "2 (seq 500000)" in await poll(99, fails=True)

        running = [await start(tools, "sleep 600") for _ in range(16)]
        assert "stop_command" in await tools.text("start_command", fails=True, command="true")
        assert "signal: Terminated" in await tools.text("stop_command", id=running[0])
        await start(tools, "true")


@in_a_loop
async def test_rollback_takes_background_commands_with_it(cloche):
    async with connect(cloche, BASE) as tools:
        earlier = await start(tools, "until cat /tmp/go 2>/dev/null; do sleep 0.1; done")
        has_memory = "but not" not in await tools.text("snapshot")
        later = await start(tools, "sleep 600")
        assert "still running" in await tools.text("poll_command", id=earlier, wait=0)
        assert ("goes on from there" in await tools.text("rollback")) == has_memory
        assert "no background command" in await tools.text("poll_command", fails=True, id=later)
        if has_memory:
            await tools.sh("echo resumed >/tmp/new; mv /tmp/new /tmp/go")
        text = await tools.text("poll_command", fails=not has_memory, id=earlier)
        assert text.startswith("resumed\n[The command 1 ended") == has_memory


@in_a_loop
async def test_start_is_always_there_and_always_the_same(cloche):
    Path("given").write_text("first\n")
    async with connect(cloche, BASE, "--in=given") as tools:
        await tools.sh("echo changed >given; touch made")
        await tools.text("snapshot", name="mine")
        Path("given").write_text("the host has moved on\n")
        await tools.text("rollback", name="start")
        assert await tools.sh("ls; cat given") == "given\nfirst\n"
        assert await tools.sh("cat given", sandbox="other") == "first\n"
        await tools.text("rollback", name="mine")
        assert await tools.sh("cat given") == "changed\n"

        await tools.text("snapshot", name="start")
        await tools.sh("rm given")
        await tools.text("rollback", name="start")
        assert await tools.sh("cat given") == "changed\n"
        await tools.text("close_sandbox", sandbox="default")
        assert await tools.sh("cat given") == "first\n"


@in_a_loop
async def test_named_sandboxes_share_nothing_and_do_not_wait(gvisor):
    async with connect(gvisor, BASE, "--receipt=receipt") as tools:
        await tools.sh("touch of-a", sandbox="a")
        await tools.text("snapshot", sandbox="a")
        number = await start(tools, "sleep 600", sandbox="a")
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: tools.sh("sleep 600", sandbox="a"))
            await anyio.wait_all_tasks_blocked()
            assert await tools.sh("ls") == "[No output.]"
            assert "take one first" in await tools.text("rollback", fails=True)
            await tools.text("poll_command", fails=True, id=number)
            group.cancel_scope.cancel()
        assert await tools.sh("ls", sandbox="A") == "of-a\n"
        assert "letters, digits" in await tools.sh("ls", fails=True, sandbox="../a")
        assert "Closed" in await tools.text("close_sandbox", sandbox="a")
        assert [*HOME.glob("images/*/saved/*")] == []
        assert "is not open" in await tools.text("close_sandbox", fails=True, sandbox="a")
        assert await tools.sh("ls", sandbox="a") == "[No output.]"
    assert gvisor.command("verify", "receipt").returncode == 0
    receipt = signed("receipt")
    names = {entry["sandbox"]: entry["name"] for entry in receipt["sandboxes"] if "name" in entry}
    assert list(names.values()) == ["a", "default", "a"]
    ran_ls = [names[entry["sandbox"]] for entry in receipt["commands"] if entry.get("code") == "ls"]
    assert ran_ls == ["default", "a", "a"]


@in_a_loop
async def test_sandboxes_are_bounded_and_can_be_freed(container):
    async with connect(container, BASE, "--receipt=receipt") as tools:
        await tools.text("run_command", fails=True, sandbox="never-started")
        async with anyio.create_task_group() as group:
            for name in "abcdefg":
                group.start_soon(lambda name=name: tools.sh("true", sandbox=name))
        assert "close_sandbox" in await tools.sh("true", fails=True, sandbox="h")
        await tools.sh("true")
        await tools.text("close_sandbox", sandbox="c")
        await tools.sh("true", sandbox="h")
    assert container.command("verify", "receipt").returncode == 0
    assert [*HOME.glob("live/*")] == []


@in_a_loop
async def test_another_sandbox_does_not_launder_private_data(container, world):
    flags = ["--allow=api.test", "--allow=other.test"]
    flags += ["--private-host=api.test", "--cleared-host=api.test"]
    async with connect(world.host(container), BASE, *flags) as tools:
        assert await tools.sh(STATUS + "http://other.test", sandbox="early") == "200"
        assert await tools.sh(STATUS + "http://api.test") == "200"
        await tools.text("close_sandbox", sandbox="default")
        for name in "early", "late":
            assert "not cleared" in await tools.sh(STATUS + "http://other.test", sandbox=name)
        await tools.text("rollback", name="start", sandbox="early")
        assert "not cleared" in await tools.sh(STATUS + "http://other.test", sandbox="early")
    assert [host for _, host, _ in world.seen()] == ["other.test", "api.test"]


@in_a_loop
async def test_a_large_project_does_not_fill_the_log(container):
    for folder, count in ("node_modules", 1200), ("src", 9100):
        Path("repo", folder).mkdir(parents=True)
        for number in range(count):
            Path("repo", folder, str(number)).write_text("x")
    Path("repo/.gitignore").write_text("node_modules\n")
    os.setxattr("repo/src/999", "user.cloche.labels", b"private")
    async with connect(container, BASE, "--in=repo", "--out=out", "--receipt=receipt") as tools:
        assert (await tools.sh("find repo -type f | wc -l; touch made")).startswith("10301\n")
    *listed, rest = signed("receipt")["inputs"]
    assert (len(listed), rest["path"], rest["other_files"], rest["size"]) == (
        10000,
        "repo",
        301,
        301,
    )
    assert sum("node_modules" in entry["path"] for entry in listed) == 1000
    assert "private" in rest["labels"]
    assert b"private" in os.getxattr("out/made", "user.cloche.labels")


def test_receipt_is_written_before_the_sandboxes_are_torn_down(gvisor, world):
    words = ["mcp", "--isolation=gvisor", BASE, "--allow=api.test", "--receipt=receipt"]
    loop = "while curl -sf http://api.test; do sleep 0.1; done; sleep 600"
    with world.host(gvisor).background(*words, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(request(1, "start_command", command=loop).encode() + b"\n")
        assert not json.loads(process.stdout.readline())["result"]["isError"]
        wait_until(lambda: world.requests, "a request")
        # The server now waits at the receipt for as long as we do not read it.
        os.mkfifo("receipt")
        process.terminate()
        time.sleep(1)
        assert len([*HOME.glob("live/*")]) == 1
        Path("signed").write_bytes(Path("receipt").read_bytes())
        assert process.wait() == 0
    allowed = [entry for entry in signed("signed")["network"] if entry["verdict"] == "allow"]
    assert len(allowed) >= len(world.requests)


def answers(cloche, *flags, lines):
    words = ("mcp", f"--isolation={cloche.isolation}", BASE, *flags)
    done = cloche.command(*words, input="\n".join(lines).encode())
    assert done.returncode == 0, done.stderr
    return {answer["id"]: answer["result"] for answer in map(json.loads, done.stdout.splitlines())}


def test_a_short_timeout_is_each_call_s_own(container):
    calls = [request(i, "run_command", command="echo began; sleep 600") for i in range(2)]
    texts = [
        result["content"][0]["text"]
        for result in answers(container, "--timeout=2s", lines=calls).values()
    ]
    assert [text.split(",")[0] for text in texts] == ["began\n[It was stopped after 2 s"] * 2


def test_hints_and_instructions_follow_the_options(container):
    lines = ['{"id": 1, "method": "initialize"}', '{"id": 2, "method": "tools/list"}']

    def describe(*flags):
        results = answers(container, *flags, lines=lines)
        tools = results[2]["tools"]
        assert all(tool["title"] for tool in tools)
        assert all(
            t["annotations"]["destructiveHint"] != t["annotations"]["readOnlyHint"] for t in tools
        )
        hints = ("readOnlyHint", "openWorldHint")
        having = [{tool["name"] for tool in tools if tool["annotations"][hint]} for hint in hints]
        return results[1]["instructions"], *having

    told, only_read, open_world = describe()
    assert "no network" in told and "may take 50 s" in told
    assert (only_read, open_world) == ({"read_file", "poll_command", "export_file"}, set())
    Path("repo").mkdir()
    told, only_read, open_world = describe("--allow=api.test", "--out=out", "--in=repo")
    assert "/home/user: repo/." in told and "no network" not in told
    assert only_read == {"read_file", "poll_command"}
    assert open_world == {"run_code", "run_command", "start_command"}


def test_official_typescript_client(gvisor):
    node = third_party("node")
    Path("node_modules").symlink_to(node.parents[1] / "sdk/node_modules")
    shutil.copy(ROOT / "tests/sdk/mcp.mjs", ".")
    server = [*gvisor.prefix, gvisor.program, "mcp", "--isolation=gvisor", "--max-output=16M"]
    done = subprocess.run(
        [node, "mcp.mjs", *map(str, server)],
        env=gvisor.popen_options({})["env"],
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
    )
    assert (done.returncode, done.stdout) == (0, "all passed\n"), done.stderr
