"""One node and one gateway, on a store that misbehaves as real ones do."""

import http.client
import json
import operator
import os
import signal
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from harness import PATIENCE, RELEASED, children_of, wait_until
from images import bring, busybox, fail, layout, succeed
from released import check_saved, first_release, shell, write_saved
from service import Service, own_home
from store import KEYS, NODE, Store, forget_secrets_key, free_port, set_up

CREDENTIALS = """
import json, pathlib
count = pathlib.Path({path!r})
count.write_text(count.read_text() + "i")
print(json.dumps(dict(Version=1, AccessKeyId="made", SecretAccessKey="secret",
                      SessionToken=count.read_text())))
"""


@pytest.fixture
def store():
    with Store().running() as running:
        yield running


def serve_words(port):
    return ["serve", NODE, "--isolation=container", "--pool=image=0", f"--listen=127.0.0.1:{port}"]


@contextmanager
def cluster(cloche, store, monkeypatch, *node_flags):
    """Yields the node's process and the gateway's port."""
    assert set_up(store).returncode == 0
    bring(cloche, layout("image", busybox()))
    node_port, port = free_port(), free_port()
    store.services = [{"Address": "127.0.0.1", "Port": node_port}]
    flags = ["--cluster=secrets/gateway/cluster.json", f"--listen=127.0.0.1:{port}"]
    with cloche.background(*serve_words(node_port), *node_flags) as node:
        wait_until(cloche.status, "the node")
        key = cloche.command("key", "create", "default").stdout.decode().strip()
        with cloche.background("gateway", *flags, f"--nomad={store.url}") as gateway:
            assert b"answers" in gateway.stderr.readline()
            assert b"serving" in gateway.stderr.readline()
            monkeypatch.setenv("E2B_API_KEY", key)
            yield node, port


def request(port, method, path, body=None, **headers):
    context = ssl.create_default_context(cafile="secrets/authority.pem")
    connection = http.client.HTTPSConnection("localhost", port, timeout=PATIENCE, context=context)
    usual = {"X-API-Key": os.environ["E2B_API_KEY"], "Content-Type": "application/json"}
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    try:
        connection.request(method, path, None if body is None else json.dumps(body), usual | named)
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null"), response.headers
    finally:
        connection.close()


def create(port, **body):
    return request(port, "POST", "/sandboxes", {"templateID": "image", **body})[1]


@pytest.mark.parametrize(
    "faults",
    [
        [(429, "TooManyRequests")],
        [(409, "ConditionalRequestConflict")],
        [(400, "RequestTimeout")],
        [(503, "SlowDown")] * 5,
    ],
    ids=lambda faults: faults[0][1],
)
def test_passing_failures_are_tried_again(own, store, faults):
    set_up(store)
    store.fail_with(*faults)
    succeed(own, "gc", NODE)
    store.fail_with((403, "AccessDenied"))
    assert "403 AccessDenied" in fail(own, "gc", NODE)


def test_start_up_check_names_the_true_cause(own, store):
    set_up(store)
    bring(own, layout("image", busybox()))
    puts = []

    def deny_third_put(method, key):
        puts.extend([key] if method == "PUT" else [])
        return (403, "AccessDenied") if method == "PUT" and len(puts) == 3 else None

    store.fault = deny_third_put
    error = fail(own, *serve_words(0))
    assert ("403 AccessDenied" in error, "conditional" in error) == (True, False)
    store.has_conditions = False
    assert "conditional writes" in fail(own, *serve_words(0))


def test_session_token_and_credential_command_are_used(own, store):
    set_up(store, **KEYS, AWS_SESSION_TOKEN='a "token"')
    succeed(own, "gc", NODE)
    assert store.seen[-1]["X-Amz-Security-Token"] == 'a "token"'
    assert "x-amz-security-token" in store.seen[-1]["Authorization"]

    Path("count").write_text("")
    Path("keys.py").write_text(CREDENTIALS.format(path=str(Path("count").resolve())))
    set_up(store, STORE_CREDENTIAL_COMMAND=f'"{sys.executable}" {Path("keys.py").resolve()}')
    store.fail_with((400, "ExpiredToken"))
    succeed(own, "gc", NODE)
    assert [each["X-Amz-Security-Token"] for each in store.seen[-2:]] == ["i", "ii"]
    assert "Credential=made/" in store.seen[-1]["Authorization"]


def test_old_nomad_is_refused(store):
    done = set_up(store, "1.11.2 1.9.7")
    assert (done.returncode, b"1.9.7; Cloche needs 1.11" in done.stderr) == (1, True)
    assert set_up(store, "1.11.0 2.0.1+ent").returncode == 0


def test_repeated_pause_stores_the_sandbox(own, store, monkeypatch):
    with cluster(own, store, monkeypatch) as (_, port):
        sandbox = create(port)["sandboxID"]
        pause = (port, "POST", f"/sandboxes/{sandbox}/pause", {"memory": False})
        # With no list, the node's own chores cannot store it either.
        store.fault = lambda method, key: (method == "PUT" or key == "/bucket") and (403, "Denied")
        assert [request(*pause)[0] for _ in range(2)] == [503, 503]
        store.fault = lambda method, key: key == "/bucket" and (403, "Denied")
        assert [request(*pause)[0] for _ in range(2)] == [204, 409]
        assert json.loads(store.objects[f"cloche-v1/sandboxes/{sandbox}"])["record"]


def test_tags_go_through_a_gateway_and_the_store(own, store, monkeypatch):
    def build(name, word):
        made = request(port, "POST", "/v3/templates", {"name": name})[1]["buildID"]
        steps = [{"type": "RUN", "args": [f"echo {word} > word"]}]
        path = f"/templates/app/builds/{made}"
        request(port, "POST", f"/v2{path}", {"fromTemplate": "image", "steps": steps})
        wait_until(lambda: request(port, "GET", f"{path}/status")[1]["status"] == "ready", "it")
        return made

    def tags():
        answer = request(port, "GET", "/templates/app/tags")[1]
        return {each["tag"]: each["buildID"] for each in answer}

    key = "cloche-v1/templates/app"
    with cluster(own, store, monkeypatch, "--max-sandboxes=1") as (_, port):
        first, second = build("App:v1", "one"), build("app:v2", "two")
        moved = {"target": "app:v1", "tags": ["default", "gone"]}
        assert request(port, "POST", "/templates/tags", moved)[0] == 201
        assert (
            request(port, "DELETE", "/templates/tags", {"name": "app", "tags": ["gone"]})[0] == 204
        )
        assert tags() == {"v1": first, "default": first, "v2": second}

        sandbox = create(port, templateID=f"app:{first}")["sandboxID"]
        status, refusal, _ = request(port, "POST", "/sandboxes", {"templateID": "app:v2"})
        assert (status, "maximum number of concurrent" in refusal["message"]) == (429, True)
        request(port, "DELETE", f"/sandboxes/{sandbox}")

        # What another node changes is seen at once.
        store.objects[key] = store.objects[key].replace(b'"v2"', b'"v3"')
        assert tags() == {"v1": first, "default": first, "v3": second}

        store.objects["cloche-v1/images/unnamed/index"] = b"{}"
        assert "removed from the store: 1\n" in succeed(own, "gc", NODE)
        empty = replace(own, env=own.env | {"CLOCHE_HOME": str(Path("empty").resolve())})
        words = ["serve", NODE, "--isolation=container", f"--listen=127.0.0.1:{free_port()}"]
        with empty.background(*words, "--pool=app:v3=0"):
            wait_until(empty.status, "the other node")
            for name, word in ("app", b"one\n"), ("app:v3", b"two\n"), (f"app:{second}", b"two\n"):
                assert empty.run(f"--template={name}", "--", "cat", "word").stdout == word
            succeed(own, "template", "rm", NODE, "app:v3")
            assert tags() == {"v1": first, "default": first}
            assert request(port, "DELETE", "/templates/app")[0] == 204
            assert (key in store.objects, Path("home/templates/app").exists()) == (False, False)
            wait_until(lambda: not Path("empty/templates/app").exists(), "the other node to follow")


def test_create_that_may_have_been_done_is_not_to_be_repeated(own, store, monkeypatch):
    reached, release = threading.Semaphore(0), threading.Event()

    def stall(method, key):
        if key.startswith("cloche-v1/snapshots/default/"):
            reached.release()
            release.wait(PATIENCE)

    with cluster(own, store, monkeypatch) as (node, port), ThreadPoolExecutor(2) as threads:
        store.fault = stall
        asked = [
            threads.submit(request, port, "POST", "/sandboxes", {"templateID": "a"}),
            threads.submit(request, port, "DELETE", "/templates/b"),
        ]
        assert all(reached.acquire(timeout=PATIENCE) for _ in asked)
        os.kill(*children_of(node.pid, "cloche-api"), signal.SIGKILL)
        answers = [(each.result()[0], each.result()[2]["Should-Retry"]) for each in asked]
        release.set()
    assert answers == [(500, "false"), (503, None)]


def test_ports_behind_a_gateway_are_private_unless_asked(own, store, monkeypatch):
    with cluster(own, store, monkeypatch) as (_, port):
        usual, public = create(port), create(port, network={"allowPublicTraffic": True})

        def visit(sandbox, **token):
            to = {"E2b_Sandbox_Id": sandbox["sandboxID"], "E2b_Sandbox_Port": "8000"}
            return request(port, "GET", "/", **to, **token)[0]

        # 502 is for a visitor who has been let in, and finds nothing listening.
        assert (visit(usual), visit(public)) == (403, 502)
        assert visit(usual, E2B_Traffic_Access_Token=usual["trafficAccessToken"]) == 502


@contextmanager
def node_on(home, cloche, monkeypatch):
    """Yields a function that runs a command there. The node leaves its sandboxes in the store."""
    service = Service(cloche, home, monkeypatch, [NODE], operator.call)
    service.start()
    try:
        yield service.output
    finally:
        service.stop()


def test_what_the_first_release_stored_resumes_on_an_empty_node(gvisor, store, monkeypatch):
    set_up(store)
    forget_secrets_key()
    old = first_release(gvisor)
    fill = "truncate -s 1G holes; echo end >> holes; ln holes twin; chown 12:34 holes"
    mark = "python3 -c \"import os; os.setxattr('holes', 'user.note', b'kept')\""
    read = "python3 -c \"import os; print(os.getxattr('twin', 'user.note'))\""
    look = f"stat -c '%h %u %g %s %b' twin; {read}"
    with own_home(RELEASED / "home") as home, node_on(home, old, monkeypatch) as output:
        saved = write_saved(output, with_memory=True, leaves_one_running=False)
        odd = output("create", "base")
        before = shell(output, odd, f"{fill}; {mark}; {look}")
        output("pause", odd)
        succeed(replace(old, env={"CLOCHE_HOME": str(home)}), "template", "push", NODE, "base")
    with own_home(names=()) as home, node_on(home, gvisor, monkeypatch) as output:
        check_saved(output, saved)
        output("resume", odd)
        assert (shell(output, odd, look), "kept" in before) == (before, True)
        output("rm", odd)


def test_runtime_from_the_store_never_runs_outside_a_jail(gvisor, store, monkeypatch):
    set_up(store)
    trace = Path("trace").resolve()
    with own_home() as home, node_on(home, gvisor, monkeypatch) as output:
        sandbox = output("create", "base")
        output("pause", sandbox)
        (runtime,) = home.glob("kits/*/runsc")
        real = runtime.rename("runsc")
        runtime.write_text(f"#!/usr/bin/sh\ntouch {trace}\nexit 42\n")
        runtime.chmod(0o755)
        node = replace(gvisor, env=gvisor.env | {"CLOCHE_HOME": str(home)})
        assert "failed with status 42" in fail(node, "resume", sandbox)
        assert not trace.exists()
        real.replace(runtime)
        output("resume", sandbox)
        output("rm", sandbox)
