"""What a long-lived sandbox's log says of its commands, cells and files."""

import json
import os
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import pytest
from e2b import CommandExitException, PtySize, Sandbox, SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox as Interpreter
from harness import PATIENCE, RELEASED, children_of, wait_until
from released import upgrading
from service import own_home


def entries(home, name):
    lines = (home / "logs" / name).read_text().splitlines(keepends=True)
    found = (json.loads(line) for line in lines if line.endswith("\n"))
    return [entry for entry in found if entry.get("sandbox") == name]


def results(home, name):
    """By each command's text, its one result or None."""
    log, found = entries(home, name), {}
    for command in (entry for entry in log if entry["event"] == "command"):
        own = [each for each in log if each.get("command") == command["seq"]]
        assert len(own) <= 1, own
        text = command.get("code") or command.get("argv", [command.get("route")])[-1]
        found[text] = own[0] if own else None
    return found


def endings(home, name):
    return {
        text: result and (result["ended_by"], result["exit_code"])
        for text, result in results(home, name).items()
    }


def await_ending(home, name, text):
    wait_until(lambda: results(home, name).get(text), f"the result of {text}")
    return endings(home, name)[text]


def current(service, name):
    return service.request("GET", f"/cloche/v1/sandboxes/{name}")[1]["command"]


def leave(sandbox, command, timeout=0):
    """Starts a command, and goes away."""
    sandbox.commands.run(command, background=True, timeout=timeout).disconnect()
    return command


def when(name, then):
    return f"until test -e {name}; do sleep 0.05; done; {then}"


@pytest.fixture(params=["own log", "task"])
def metadata(request, container, service_home):
    if request.param == "own log":
        yield {}
        return
    env = {"CLOCHE_HOME": str(service_home)}
    task = container.command("task", "create", "--prompt=p", env=env).stdout.decode().strip()
    yield {"cloche_task": task}
    container.command("task", "rm", task, env=env)


def test_commands_have_their_status_and_duration(container, serve, metadata):
    service = serve(container)
    sandbox = Sandbox.create("base", metadata=metadata)
    home, name = service.home, sandbox.sandbox_id
    sandbox.commands.run("sleep 0.3; echo out$((6 * 7))put", user="root", cwd="/tmp")
    for command in "exit 3", "kill -TERM $$":
        with pytest.raises(CommandExitException):
            sandbox.commands.run(command)
    with pytest.raises(SandboxException):
        sandbox.commands.run("nowhere", cwd="/nowhere")
    # Output that looks like the end of the stream must not be logged as its result.
    forged = '{"event":{"end":{"exitCode":0}}}'
    done = service.cloche.command("exec", name, "sh", "-c", f"printf '{forged}'; false", input=b"x")
    assert (done.returncode, done.stdout) == (1, forged.encode())
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 99", timeout=1)
    assert await_ending(home, name, "sleep 99") == ("timeout", 137)
    assert await_ending(home, name, leave(sandbox, "sleep 0.2; exit 4")) == ("exit", 4)

    terminal = sandbox.pty.create(PtySize(24, 80))
    for key in b"exit 5 #typed\n":
        sandbox.pty.send_stdin(terminal.pid, bytes([key]))
    with pytest.raises(CommandExitException):
        terminal.wait()
    assert list(endings(home, name).values()) == [
        ("exit", 0),
        ("exit", 3),
        ("signal", 143),
        ("refused", None),
        ("exit", 1),
        ("timeout", 137),
        ("exit", 4),
        ("exit", 5),
    ]
    first, *_, last = (each for each in entries(home, name) if each["event"] == "command")
    assert (first["user"], first["cwd"], last["terminal"]) == ("root", "/tmp", True)
    assert 300 <= next(iter(results(home, name).values()))["duration_ms"] < 1000 * PATIENCE
    text = json.dumps(entries(home, name))
    assert [word for word in ("out42put", "typed", "Input") if word in text] == []


def test_result_does_not_wait_for_a_client_that_reads_nothing(container, serve):
    service = serve(container)
    sandbox = Sandbox.create("base")
    command = "timeout 1 yes; exit 6"
    unread = sandbox.commands.run(command, background=True)
    assert await_ending(service.home, sandbox.sandbox_id, command) == ("exit", 6)
    with pytest.raises(CommandExitException):
        unread.wait()
    assert endings(service.home, sandbox.sandbox_id) == {command: ("exit", 6)}


def test_cells_say_how_they_ended(service):
    sandbox = Interpreter.create(**service.patient)
    home, name = service.home, sandbox.sandbox_id
    cells = [
        ("python", "print(6 * 7)", "exit", 0, None),
        ("python", "{}['val' + 'ue']", "error", 1, "KeyError"),
        ("python", "raise KeyboardInterrupt", "interrupt", 1, "KeyboardInterrupt"),
        ("python", "import os; os._exit(9)", "kernel", 1, "ContextRestarting"),
        ("javascript", "null.x", "error", 1, "TypeError"),
        ("bash", "(exit 7)", "exit", 7, "ExitStatus"),
    ]
    for language, code, *expected in cells:
        sandbox.run_code(code, language=language)
        result = results(home, name)[code]
        assert [result["ended_by"], result["exit_code"], result.get("error")] == expected
    with pytest.raises(TimeoutException):
        sandbox.run_code("while True: pass", timeout=0.5)
    assert await_ending(home, name, "while True: pass") == ("interrupt", None)
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(sandbox.run_code, "import time; time.sleep(99)")
        wait_until(lambda: current(service, name), "the cell")
        sandbox.kill()
        cell.exception()
    assert await_ending(home, name, "import time; time.sleep(99)") == ("end", None)
    assert "'value'" not in json.dumps(entries(home, name))


def test_results_outlive_a_crash_of_the_server(container, serve, metadata):
    service = serve(container)
    sandbox = Sandbox.create("base", metadata=metadata)
    home, name = service.home, sandbox.sandbox_id
    sandbox.commands.run("true")
    later = leave(sandbox, when("go", "exit 8"))
    meanwhile = "sleep 1; exit 7"
    attached = sandbox.commands.run(meanwhile, background=True)
    (api,) = children_of(service.process.pid, "cloche-api")
    os.kill(api, signal.SIGKILL)
    service.process.wait(PATIENCE)
    with suppress(Exception):
        attached.wait()
    service.start()

    assert await_ending(home, name, meanwhile) == ("exit", 7)
    assert results(home, name)[meanwhile]["duration_ms"] >= 1000
    assert results(home, name)[later] is None
    assert current(service, name)["text"] == later
    service.output("exec", name, "touch", "go")
    assert await_ending(home, name, later) == ("exit", 8)
    assert endings(home, name)["true"] == ("exit", 0)
    assert current(service, name) is None


def test_no_command_seems_to_run_for_ever(service):
    sandbox = Sandbox.create("base", **service.patient)
    home, name = service.home, sandbox.sandbox_id
    snapshot = service.output("snapshot", name)
    rolled_back = leave(sandbox, "sleep 901")
    service.output("rollback", name, snapshot)
    goes_on = leave(sandbox, when("go", "exit 9"))
    service.output("pause", name)
    service.output("resume", name)
    service.output("exec", name, "touch", "go")
    assert await_ending(home, name, goes_on) == ("exit", 9)
    lost = leave(sandbox, "sleep 902")
    sandbox.pause(keep_memory=False)
    service.output("resume", name)
    paused = leave(sandbox, "sleep 903")
    service.output("pause", name)
    service.output("rm", name)
    found = endings(home, name)
    assert [found[each] for each in (rolled_back, lost, paused)] == [
        ("rollback", None),
        ("pause", None),
        ("end", None),
    ]


def test_files_in_and_out(container, serve):
    service = serve(container)
    sandbox = Sandbox.create("base")
    large = os.urandom(3_000_000)
    sandbox.files.write("a", "written")
    sandbox.files.write("zipped", "z" * 9999, gzip=True)
    sandbox.files.read("a")
    Path("large").write_bytes(large)
    service.output("cp", "large", f"{sandbox.sandbox_id}:large")
    assert urllib.request.urlopen(sandbox.download_url("large")).read() == large
    sandbox.files.rename("a", "b")
    sandbox.files.remove("b")
    with pytest.raises(SandboxException):
        sandbox.files.write("/tmp", "a folder is in the way")
    with pytest.raises(SandboxException):
        sandbox.files.read("missing")

    log = entries(service.home, sandbox.sandbox_id)
    files = [
        (each["event"], Path(each["path"]).name, each["size"], each["sha256"])
        for each in log
        if each["event"] in ("input", "artifact")
    ]
    assert files[:-1] == [
        (event, path, len(data), sha256(data).hexdigest())
        for event, path, data in [
            ("input", "a", b"written"),
            ("input", "zipped", b"z" * 9999),
            ("artifact", "a", b"written"),
            ("input", "large", large),
            ("artifact", "large", large),
        ]
    ]
    assert "refused the upload" in log[-1]["error"]
    moved, removed = [each for each in log if each["event"] == "command"][-2:]
    assert (moved["source"], moved["destination"], removed["path"]) == ("a", "b", "b")
    assert endings(service.home, sandbox.sandbox_id)[removed["route"]] == ("exit", 0)


def test_values_stay_out(service):
    values = {name: f"canary-{name}-value" for name in ("create", "command", "cell")}
    sandbox = Interpreter.create(envs={"A": values["create"], "N": "1"}, **service.patient)
    placeholder = "cloche-placeholder-" + "5f" * 16
    ran = sandbox.commands.run(
        f"echo 1 {values['create']} {values['command']}", envs={"B": values["command"]}
    )
    assert ran.stdout == f"1 {values['create']} {values['command']}\n"
    sandbox.run_code(f"'{values['cell']}', '{placeholder}'", envs={"C": values["cell"]})
    sandbox.run_code(f"raise type('{values['create']}', (Exception,), {{}})")
    sandbox.files.write(f"/tmp/{values['command']}", "")
    sandbox.files.remove(f"/tmp/{values['command']}")

    log = entries(service.home, sandbox.sandbox_id)
    assert [word for word in ("canary", placeholder) if word in json.dumps(log)] == []
    assert list(results(service.home, sandbox.sandbox_id))[:2] == [
        "echo 1 [$A] [$B]",
        "'[$C]', '[placeholder]'",
    ]
    assert not any("sha256" in each for each in log if each["event"] == "command")


def test_secrets_stay_out(container, serve, monkeypatch):
    value = "canary-of-a-secret"
    monkeypatch.setenv("KEY", value)
    service = serve(container)
    name = service.output("create", "--allow=api.test", "--secret=KEY@api.test", "base")
    assert service.output("exec", name, "echo", f"<{value}>") == f"<{value}>"
    service.output("exec", name, "echo", f"<{value[:-1]}>")
    Sandbox.connect(name).files.write(f"/tmp/{value}", "")
    assert list(results(service.home, name)) == ["<[$KEY]>", f"<{value[:-1]}>"]
    assert entries(service.home, name)[-1]["path"] == "/tmp/[$KEY]"


def test_guest_that_the_first_release_saved(gvisor, monkeypatch):
    with (
        own_home(RELEASED / "home") as home,
        upgrading(gvisor, home, monkeypatch) as (service, to_today),
    ):
        name = service.output("create", "base")
        service.output("pause", name)
        to_today()
        sandbox = Sandbox.connect(name)
        assert await_ending(home, name, leave(sandbox, "sleep 0.2; exit 4")) == ("exit", 4)
        later = leave(sandbox, when("go", "sleep 2; exit 8"))
        service.stop()
        service.start()
        service.output("exec", name, "touch", "go")
        assert await_ending(home, name, later) == ("exit", 8)
        data = bytes(range(256)) * 999  # which that guest takes and gives only in base64
        assert service.cloche.command("exec", name, "cat", input=data).stdout == data
