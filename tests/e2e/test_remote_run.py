"""cloche run and cloche mcp, for an ordinary user whose sandboxes are on a server."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from far import hand_over, user_at, user_behind_gateway, without_namespaces
from harness import PATIENCE, children_of, output_of, policy_file, signed, wait_until
from mcp import Client, StdioServerParameters
from own_logs import logged
from probe import without_landlock
from test_mcp import Tools, in_a_loop, request

VALUE = "a-value-of-some-length"
EDIT = "cd repo; echo new >> kept; rm gone; printf '\\0' > made; chmod +x made"


@pytest.fixture(autouse=True)
def leaves_no_task(service_home):
    """A server keeps the task of each receipt, and other tests share its state folder."""
    before = set(service_home.glob("tasks/*"))
    yield
    for task in set(service_home.glob("tasks/*")) - before:
        shutil.rmtree(task)


def make_repo():
    Path("repo").mkdir()
    for name in "kept", "gone":
        Path("repo", name).write_text(f"{name}\n")
    hand_over()


def assert_patch_applies(name="changes.patch"):
    subprocess.run(["cp", "-r", "repo", "copy"], check=True)
    subprocess.run(["git", "apply", f"../{name}"], cwd="copy", check=True)
    assert {path.name: path.read_bytes() for path in Path("copy").iterdir()} == {
        "kept": b"kept\nnew\n",
        "made": b"\0",
    }
    assert os.access("copy/made", os.X_OK)
    subprocess.run(["rm", "-r", "copy", name], check=True)


def run_with_files(user):
    data = os.urandom(5 << 20)
    Path("data").write_bytes(data)
    make_repo()
    flags = "--in=data", "--in=repo", "--out=out", "--patch=changes.patch", "--receipt=receipt"
    done = user.run(*flags, "--", "sh", "-c", f"cat data - | tee both; {EDIT}; exit 3", input=data)
    assert (done.returncode, done.stdout == data * 2) == (3, True), done.stderr
    assert Path("out/both").read_bytes() == data * 2
    assert_patch_applies()
    user.output("verify", "receipt")
    record = signed("receipt")
    assert {entry["path"] for entry in record["inputs"]} == {"data", "repo/kept", "repo/gone", "-"}
    command, result = record["commands"]
    assert (result["command"], result["exit_code"], result["reported"]) == (command["seq"], 3, True)


def ids_in(home):
    return {path.name for path in (home / "logs").iterdir()}


def cause_of(home, sandbox):
    return [entry["cause"] for entry in logged(home, sandbox, "lifecycle") if "cause" in entry]


def test_a_run_is_as_a_local_one(serve, cloche):
    service = serve(cloche, "--local-authority")
    with user_at(service) as user:
        run_with_files(user)
        before = ids_in(service.home)
        script = f"import os, sys; print(os.environ['A'], sys.argv[1:]) # {VALUE}"
        result = user.code(script, "--template=base", f"--env=A={VALUE}", "--memory=300M")
        assert (output_of(result), result["isolation"]) == (f"{VALUE} []\n", cloche.isolation)
        (sandbox,) = ids_in(service.home) - before
        (first,) = logged(service.home, sandbox, "sandbox")
        assert (first["owner"], first["kind"], first["limits"]["memory"]) == (
            "team",
            "run",
            300 << 20,
        )
        assert cause_of(service.home, sandbox) == ["finished"]
        assert logged(service.home, sandbox, "command")[0]["code"].endswith("# [$A]")
        assert user.sh("sleep 99", "--timeout=0.3")["ended_by"] == "timeout"
        assert user.json("--max-output=1K", "--", "seq", "9999")["truncated"]
        assert user.run("--", "missing").returncode == 127


def test_a_run_ends_with_its_client_and_tells_of_its_end(serve, container):
    service = serve(container)
    with user_at(service) as user:
        # Its input stays open, as a terminal does.
        with user.start("--", "true", stdin=subprocess.PIPE) as process:
            assert process.wait(PATIENCE) == 0
        with user.start("--", "yes") as process:
            process.stdout.close()
            assert process.wait(PATIENCE) == 128 + signal.SIGPIPE

        for number, status, cause, said in (
            (signal.SIGINT, -signal.SIGINT, "disconnected", b""),
            (signal.SIGKILL, -signal.SIGKILL, "disconnected", b""),
            (None, 125, "killed", b"it was killed"),
        ):
            before = ids_in(service.home)
            with user.start("--", "sh", "-c", "echo up; sleep 99") as process:
                assert process.stdout.readline() == b"up\n"
                (sandbox,) = ids_in(service.home) - before
                if number:
                    process.send_signal(number)
                else:
                    user.output("rm", sandbox)
                assert process.wait(PATIENCE) == status
                assert said in process.stderr.read()
            assert cause_of(service.home, sandbox) == [cause]
            assert [item["ended_by"] for item in logged(service.home, sandbox, "result")] == ["end"]

        for flags, reason in (
            (["--mount=.:/data"], "cannot show a folder of this one"),
            (["--isolation=gvisor"], "a key cannot choose another"),
            (["--resolve=db.test=10.0.0.5"], "only the operator can pin"),
            (["--template=missing"], "missing"),
            (["--cpus=4000"], "--cpus must be"),
            (["--secret=UNSET@api.test"], "cloche secret set UNSET"),
        ):
            assert reason in user.refusal("run", *flags, "--", "true"), flags


def test_files_come_out_with_whatever_confinement_the_host_has(serve, container):
    def without_either():
        without_landlock()
        without_namespaces()

    with user_at(serve(container)) as user:
        make_repo()
        words = "--in=repo", "--patch=changes.patch", "--", "sh", "-c", EDIT
        for kernel in without_namespaces, without_landlock:
            assert replace(user, kernel=kernel).output("run", *words) == ""
            assert_patch_applies()
        bare = replace(user, kernel=without_either)
        assert "git must be confined" in bare.refusal("run", *words)
        output_of(bare.sh("echo made > file", "--out=out"))
        assert Path("out/file").read_text() == "made\n"


def test_network_and_secrets_are_the_servers_to_enforce(serve, container, world):
    service = serve(world.host(container), inside=world.inside)
    with user_at(service) as user:
        user = replace(user, prefix=(*world.prefix(), *user.prefix))
        Path("value").write_text(f"{VALUE}-in-a-file\n")
        policy = policy_file(secrets=[{"name": "FILED", "host": "api.test", "file": "value"}])
        hand_over()
        user.output("secret", "set", "STORED", input=f"{VALUE}-stored".encode())
        flags = "--allow=api.test", "--secret=GIVEN@api.test", "--secret=STORED@api.test", policy
        fetch = 'curl -so /dev/null -H "X-Key: $GIVEN $STORED $FILED" https://api.test/'
        script = f"{fetch}; curl -so /dev/null other.test; env"
        result = user.sh(script, *flags, "--receipt=receipt", env={"GIVEN": VALUE})
        assert [denial["target"] for denial in result["denied"]] == ["other.test:80"]
        box = user.output("create", *flags, env={"GIVEN": VALUE})
        user.output("exec", box, "sh", "-c", fetch)
        sent = f"{VALUE} {VALUE}-stored {VALUE}-in-a-file"
        assert [each.headers["X-Key"] for each in world.requests] == [sent, sent]
        record = json.dumps(signed("receipt"))
        assert VALUE not in result["stdout"] + record and '"file"' not in record

        task = user.output("task", "create", "--prompt=p", "--allow=api.test")
        assert "grant" in user.refusal("run", f"--task={task}", "--allow=other.test", "--", "true")
        output_of(user.sh("curl -so /dev/null api.test", f"--task={task}"))
        user.output("secret", "rm", "STORED")


@asynccontextmanager
async def connect(user, *flags):
    program, *words = map(str, [*user.prefix, user.program, "mcp", "--template=base", *flags])
    env = user.popen_options({})["env"]
    async with Client(StdioServerParameters(command=program, args=words, env=env)) as client:
        yield Tools(client)


async def work_on_a_project(user):
    flags = "--in=repo", "--patch=changes.patch", "--out=results", "--receipt=session"
    async with connect(user, *flags) as tools:
        await tools.sh(EDIT)
        await tools.text("snapshot", name="edited")
        await tools.text("write_file", path="note", content="one\n")
        await tools.text("edit_file", path="note", old_text="one", new_text="two")
        assert await tools.text("read_file", path="note") == Path("results/note").read_text()
        await tools.text("export_file", path="/etc/passwd", attach=False)
        await tools.text("start_command", command="echo up; sleep 99")
        assert "still running" in await tools.text("poll_command", id=1, wait=0)
        await tools.text("stop_command", id=1)
        await tools.text("rollback")
        assert not Path("results/note").exists()
        assert await tools.sh("ls repo", sandbox="other") == "gone\nkept\n"
        await tools.text("rollback", name="start", sandbox="other")
        await tools.text("close_sandbox", sandbox="other")
    assert "root:" in Path("results/passwd").read_text()
    assert_patch_applies()
    user.output("verify", "session")
    begun = [entry for entry in signed("session")["sandboxes"] if entry["event"] == "sandbox"]
    assert [entry["name"] for entry in begun] == ["default", "other"]


@in_a_loop
async def test_mcp_has_all_its_tools(serve, cloche):
    with user_at(serve(cloche)) as user:
        make_repo()
        await work_on_a_project(user)


@in_a_loop
async def test_run_and_mcp_work_through_a_gateway(container):
    with user_behind_gateway(container) as (user, _):
        run_with_files(user)
        await work_on_a_project(user)


def call(process, command):
    process.stdin.write(request(1, "run_command", command=command).encode() + b"\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())["result"]["content"][0]["text"]


def test_mcp_outlives_its_sandboxes_and_they_do_not_outlive_it(serve, container):
    service = serve(container)
    words = "mcp", "--template=base", "--out=out", "--secret=GIVEN@api.test"

    def next_id():
        return process.stderr.readline().split(b"has the id ")[1][:20].decode()

    with (
        user_at(service) as user,
        user.background(*words, stdin=subprocess.PIPE, env={"GIVEN": VALUE}) as process,
    ):
        call(process, f"echo saved > note # {VALUE}")
        first = next_id()
        (entry,) = logged(service.home, first, "command")
        assert entry["code"] == "echo saved > note # [$GIVEN]"
        user.output("rm", first)
        assert "was killed on request" in call(process, "true")
        assert call(process, "cat note") == "saved\n"
        second = next_id()

        service.stop()
        assert "has died" in call(process, "true")
        assert "Connection refused" in call(process, "true")
        service.start()
        assert call(process, "cat note") == "saved\n"
        third = next_id()

        (helper,) = children_of(process.pid, "cloche-remote")
        os.kill(helper, signal.SIGKILL)
        wait_until(lambda: cause_of(service.home, third), "its end")
        causes = [cause_of(service.home, each) for each in (first, second, third)]
        assert causes == [["killed"], ["host stopped"], ["disconnected"]]
        assert [*service.home.glob("live/*")] == []
        process.stdin.close()
        process.wait(PATIENCE)
