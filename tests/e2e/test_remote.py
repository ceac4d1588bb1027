"""The command line of an ordinary user, through CLOCHE_URL and CLOCHE_KEY."""

import json
import os
import socket
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from far import hand_over, user_at, user_behind_gateway, user_of, without_namespaces
from harness import children_of, signed, statuses, wait_until

VALUE = "a-value-of-some-length"


@pytest.fixture
def reach(serve):
    """Gives the user and the operator's command."""
    with ExitStack() as stack:

        def start(cloche, way="http"):
            if way == "gateway":
                return stack.enter_context(user_behind_gateway(cloche))
            service = serve(cloche, *["--local-authority"] * (way == "https"))
            return stack.enter_context(user_at(service)), service.cloche

        yield start


def use_a_sandbox(user):
    box = user.output("create", "--memory=256M", "--env=A=set", "--isolation=auto", "base")
    assert [item["sandboxID"] for item in json.loads(user.output("ls", "--json"))] == [box]
    data = os.urandom(3 << 20)
    done = user.command("exec", box, "sh", "-c", "cat; echo $A >&2; exit 7", input=data)
    assert (done.returncode, done.stdout == data, done.stderr) == (7, True, b"set\n")
    assert b"=42" in user.command("shell", box, input=b"echo =$((6 * 7)); exit\n").stdout

    Path("folder").mkdir()
    Path("folder/data").write_bytes(data)
    hand_over()
    user.output("cp", "folder", f"{box}:")
    name = user.output("snapshot", box)
    user.output("exec", box, "rm", "-r", "folder")
    user.output("rollback", box)
    user.output("pause", box)
    user.output("resume", box)
    replace(user, kernel=without_namespaces).output("cp", f"{box}:folder", "back")
    assert Path("back/data").read_bytes() == data
    user.output("rm", box)
    user.output("rm", "--snapshots", name)


def use_a_task(user, operator):
    task = user.output("task", "create", "--prompt=Chart the sales", "--allow=api.test")
    listed = json.loads(user.output("task", "ls", "--json"))
    assert (listed[-1]["taskID"], listed[-1]["owner"]) == (task, "team")
    Path("receipt").write_text(user.output("task", "receipt", task))
    hand_over()
    assert signed("receipt")["tasks"][0]["prompt"] == "Chart the sales"
    user.output("verify", "receipt")
    assert user.output("key", "public") == operator.command("key", "public").stdout.decode().strip()
    assert "--approver" in user.refusal("task", "rm", task)
    approver = operator.command("key", "create", "--approver", "team").stdout.decode()
    user.given(CLOCHE_KEY=approver).output("task", "rm", task)
    assert task not in user.output("task", "ls")


@pytest.mark.parametrize("way", ["http", "https", "gateway"])
def test_commands_work_on_the_server(reach, container, way):
    user, operator = reach(container, way)
    use_a_sandbox(user)
    use_a_task(user, operator)
    user.output("secret", "set", "token", input=VALUE.encode())
    assert "token" in user.output("secret", "ls")
    user.output("secret", "rm", "token")
    assert json.loads(user.output("status", "--json")) == {
        "pools": [{"template": "base", "isolation": "container", "ready": 0, "size": 0}],
        "sandboxes": 0,
    }
    assert "\nbase " in user.output("template", "ls")
    findings = json.loads(user.output("doctor", "--json"))
    assert (findings["ok"], findings["key"], findings["auto"]) == (True, "agent", "container")


def test_a_key_gets_no_more_than_its_owners(serve, container):
    service = serve(container)
    with user_at(service) as user:
        box = user.output("create", "--isolation=container")
        other = user.given(CLOCHE_KEY=service.output("key", "create", "other"))
        approver = user.given(CLOCHE_KEY=service.output("key", "create", "--approver", "team"))
        assert "not found" in other.refusal("exec", box, "true")
        assert "approver" in approver.refusal("exec", box, "true")
        assert "CLOCHE_KEY" in user.given(CLOCHE_KEY="e2b_0").refusal("exec", box, "true")
        for words, reason in (
            (["create", "--isolation=gvisor"], "a key cannot choose another"),
            (["create", "--resolve=db.test=10.0.0.5"], "only the operator can pin"),
            (["create", "--mount=.:/data"], "cloche cp"),
            (["task", "create", "--prompt=p", "--owner=other"], "leave out --owner"),
            *((words.split(), "unset CLOCHE_URL") for words in LOCAL),
        ):
            assert reason in user.refusal(*words), words
        assert "CLOCHE_" not in service.output("env")

        # Only the helper and the monitor have the key, and the first is confined too.
        with user.background("exec", box, "sh", "-c", "env; echo up; sleep 99") as process:
            seen = b"".join(iter(process.stdout.readline, b"up\n"))
            (helper,) = children_of(process.pid, "cloche-remote")
            for pid in process.pid, helper:
                assert (statuses()[pid]["Seccomp"], statuses()[pid]["NoNewPrivs"]) == (["2"], ["1"])
                seen += b"".join(Path(f"/proc/{pid}/{name}").read_bytes() for name in PROC_FILES)
        assert user.env["CLOCHE_KEY"].encode() not in seen + service.log.read_bytes()
        wait_until(lambda: helper not in statuses(), "the helper's end")


LOCAL = ["key create a", "key ls", "env", "serve", "gateway", "gc", "template build", "replay r"]
PROC_FILES = "cmdline", "environ"


@contextmanager
def answering(reply):
    """Yields the URL of a server that says this to one request."""

    def answer():
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=answer)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.join()


def test_errors_name_their_cause(serve, container):
    service = serve(container, "--local-authority")
    url, key = service.url, service.output("key", "create", "team")
    address = url.removeprefix("https://")
    with (
        user_of(url, key, "container", service.env["CLOCHE_AUTHORITY"]) as user,
        socket.socket() as closed,
    ):
        closed.bind(("127.0.0.1", 0))
        for same in f"{url}/", f"{url}\r", f"HTTPS://cloche.localhost:{service.port}":
            assert user.given(CLOCHE_URL=same, CLOCHE_KEY=f"{key}\r").output("task", "ls", "--json")
        for variables, cause in (
            ({"CLOCHE_KEY": None}, "CLOCHE_URL is set, but CLOCHE_KEY is not"),
            ({"CLOCHE_URL": None}, "CLOCHE_KEY is set, but CLOCHE_URL is not"),
            ({"CLOCHE_URL": address}, "no scheme"),
            ({"CLOCHE_URL": key}, "no scheme"),
            ({"CLOCHE_URL": f"{url}/cloche/v1"}, f"has a path; write only {url}"),
            ({"CLOCHE_URL": f"https://me:{key}@{address}"}, "user's name"),
            ({"CLOCHE_URL": f"http://{address}"}, "this port speaks HTTPS"),
            ({"CLOCHE_URL": f"https://127.0.0.1:{closed.getsockname()[1]}"}, "Connection refused"),
            ({"SSL_CERT_FILE": None}, "its authority is unknown; set SSL_CERT_FILE"),
            ({"SSL_CERT_FILE": "missing.pem"}, "SSL_CERT_FILE: read missing.pem: No such file"),
            ({"CLOCHE_KEY": "e2b_0"}, "does not know the key in CLOCHE_KEY"),
            ({"CLOCHE_KEY": f"{key}\r\nHost: x"}, "is not a key"),
        ):
            assert cause in user.given(**variables).refusal("ls"), variables

        done = user.given(CLOCHE_KEY="e2b_0").command("doctor")
        assert (done.returncode, b"does not know the key" in done.stdout) == (1, True)

        page = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 2\r\n\r\nhi"
        for reply, cause in (
            (page, "not as Cloche does"),
            (b"HTTP/1.1 308 Go\r\nLocation: https://a.test/\r\n\r\n", "https://a.test/"),
            (b"SSH-2.0\r\n", "without an answer in HTTP"),
        ):
            with answering(reply) as other:
                assert cause in user.given(CLOCHE_URL=other).refusal("ls")
        with answering(b"HTTP/1.1 400 Bad\r\n\r\n") as other:
            wrong = user.given(CLOCHE_URL=other.replace("http", "https"))
            assert "does not speak HTTPS" in wrong.refusal("ls")
