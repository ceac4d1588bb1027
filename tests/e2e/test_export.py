"""Events to an OpenTelemetry collector, and approvals to a webhook."""

import base64
import hmac
import json
import os
import shutil
import signal
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from google.protobuf.json_format import Parse
from harness import PATIENCE, children_of, statuses, wait_until
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from test_approvals import TOOLS, Task

SECRET = b"a secret of thirty-two bytes ..."


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        receiver = self.server
        receiver.tries += 1
        receiver.is_open.wait(PATIENCE)
        status = receiver.statuses.pop(0) if receiver.statuses else 200
        if status == 200:
            receiver.taken.append(self)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.taken, self.statuses, self.tries, self.is_open = [], [], 0, threading.Event()
        self.is_open.set()

    def records(self):
        return [record for request in self.taken for record in records_in(request.body)]

    def of(self, name):
        return [attributes(record) for record in self.records() if record.event_name == name]

    def approvals(self):
        return [json.loads(request.body)["data"]["approvalID"] for request in self.taken]


def records_in(body):
    """OpenTelemetry's own schema reads them, and refuses a field that it does not know."""
    (resource,) = Parse(body, ExportLogsServiceRequest()).resource_logs
    assert attributes(resource.resource)["service.name"] == "cloche"
    return resource.scope_logs[0].log_records


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: plain(pair.value) for pair in value.kvlist_value.values}
    return kind and getattr(value, kind)


def attributes(message):
    return {pair.key: plain(pair.value) for pair in message.attributes}


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.is_open.set()
        server.shutdown()


@pytest.fixture
def new_task():
    made = []

    def make(service, prompt=""):
        made.append(Task(service, prompt, tools=TOOLS))
        return made[-1]

    yield make
    for task in made:
        shutil.rmtree(task.service.home / "tasks" / task.id)


def with_env(cloche, **variables):
    return replace(cloche, env={**cloche.env, **variables})


def confined_half(service):
    (first,) = children_of(service.process.pid, "cloche-export")
    return next(iter(children_of(first)), None)


@pytest.mark.quick
def test_collector_gets_every_entry_of_a_sandbox_s_log_in_order(serve, cloche, receiver):
    headers = "authorization=Bearer%20t0ken, x-team = a\r\n"
    service = serve(with_env(cloche, OTEL_EXPORTER_OTLP_HEADERS=headers), f"--otlp={receiver.url}/")
    receiver.statuses = [503]
    sandbox = service.output("create", "--env=TOKEN=a-value-to-keep-out", "base")
    script = "curl -s https://unlisted.test/; exit 7 # é \x1b"
    assert service.cloche.command("exec", sandbox, "sh", "-c", script).returncode == 7
    service.output("rm", sandbox)
    service.stop()

    log = [json.loads(line) for line in service.output("log", "--json", sandbox).splitlines()]
    records = [r for r in receiver.records() if attributes(r)["cloche.sandbox"] == sandbox]
    assert [attributes(record) for record in records] == [
        {f"cloche.{key}": value for key, value in {**entry, "owner": "default"}.items()}
        for entry in log
    ]
    assert [record.event_name for record in records] == [f"cloche.{e['event']}" for e in log]
    assert receiver.of("cloche.result")[0]["cloche.exit_code"] == 7
    (denial,) = (record for record in records if record.event_name == "cloche.network")
    assert (denial.severity_text, "unlisted.test" in denial.body.string_value) == ("WARN", True)
    for request in receiver.taken:
        assert (request.path, request.headers["Authorization"]) == ("/v1/logs", "Bearer t0ken")
        assert request.headers["X-Team"] == "a"
        assert b"a-value-to-keep-out" not in request.body


def test_stalled_collector_holds_nothing_up_and_learns_what_it_missed(
    serve, container, receiver, new_task
):
    service = serve(container, f"--otlp={receiver.url}/otlp/v1/logs?tenant=a")
    receiver.is_open.clear()
    # 45 MB once they are escaped, which is more than the queue holds.
    tasks = [new_task(service, "é" * 125_000) for _ in range(60)]
    assert (receiver.tries > 0, receiver.taken) == (True, [])

    receiver.is_open.set()
    tasks.append(new_task(service))
    seen, read = [], 0

    def count():
        nonlocal read
        for request in receiver.taken[read:]:
            seen.extend(attributes(record) for record in records_in(request.body))
            read += 1
        entries = {(a["cloche.task"], a["cloche.seq"]) for a in seen if "cloche.seq" in a}
        return len(entries), sum(a.get("cloche.count", 0) for a in seen)

    wait_until(lambda: sum(count()) == len(tasks), "every event, or its count")
    assert min(count()) > 0
    assert {request.path for request in receiver.taken} == {"/otlp/v1/logs?tenant=a"}

    receiver.is_open.clear()
    new_task(service)
    service.stop()


def test_exporter_is_confined_is_replaced_and_is_off_by_default(
    serve, container, receiver, new_task
):
    service = serve(with_env(container, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url))
    assert children_of(service.process.pid, "cloche-export") == []
    service.stop()
    service.flags = [f"--otlp={receiver.url}"]
    service.start()

    first = confined_half(service)
    status = statuses()[first]
    assert (status["Seccomp"], int(status["CapEff"][0], 16)) == (["2"], 0)
    assert "0" not in status["Uid"]
    assert not Path(f"/proc/{first}/root{service.home}").exists()
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: confined_half(service) not in (None, first), "another exporter")
    wait_until(lambda: new_task(service) and receiver.of("cloche.task"), "an event")
    assert "events may be missing" in service.log.read_text()


def test_webhook_gets_each_held_approval_once_and_signed(serve, container, receiver, new_task):
    secret = "whsec_" + base64.b64encode(SECRET).decode()
    service = serve(
        with_env(container, CLOCHE_WEBHOOK_SECRET=secret),
        f"--approval-webhook={receiver.url}/hooks/?key=hidden",
    )
    task = new_task(service)
    receiver.statuses = [500]
    receiver.is_open.clear()
    asked = [task.call("mail", to=f"<!all>{n}@evil.test")["approvalID"] for n in range(3)]
    assert task.verdict("search") == "allow"
    receiver.is_open.set()
    wait_until(lambda: len(receiver.taken) == 3, "the approvals")
    service.output("approve", asked[0])
    asked.append(task.call("wipe")["approvalID"])
    wait_until(lambda: len(receiver.taken) >= 4, "the next approval")
    assert sorted(receiver.approvals()) == sorted(asked)

    waiting = json.loads(service.output("approvals", "--json"))
    for request in receiver.taken:
        message, headers = json.loads(request.body), request.headers
        signed = f"{headers['Webhook-Id']}.{headers['Webhook-Timestamp']}.".encode() + request.body
        code = base64.b64encode(hmac.digest(SECRET, signed, "sha256")).decode()
        assert (request.path, headers["Webhook-Signature"]) == ("/hooks/?key=hidden", f"v1,{code}")
        assert (message["type"], "<!all>" in message["text"]) == ("approval.requested", False)
        assert message["data"] in waiting or headers["Webhook-Id"] == asked[0]
    log = service.log.read_text()
    assert ("the status 500" in log, "hidden" in log) == (True, False)

    service.stop()
    receiver.taken.clear()
    service.start()
    wait_until(lambda: sorted(receiver.approvals()) == sorted(asked[1:]), "what still waits")


def test_https_receiver_must_have_a_certificate_that_the_host_trusts(
    serve, container, world, new_task
):
    url = "--otlp=https://api.test"
    untrusting = with_env(world.host(container), SSL_CERT_FILE="/dev/null")
    service = serve(untrusting, url, inside=world.inside)
    new_task(service)
    wait_until(lambda: "TLS with api.test" in service.log.read_text(), "the complaint")
    assert world.requests == []

    service.stop()
    service.cloche = with_env(service.cloche, SSL_CERT_FILE=str(world.authority))
    service.start()
    new_task(service)
    wait_until(lambda: world.requests, "the event")
    assert records_in(world.requests[0].body)[0].event_name == "cloche.task"


@pytest.mark.parametrize(
    ("flag", "variables", "complaint"),
    [
        ("--otlp=127.0.0.1:4318", {}, "--otlp: write a URL that begins with http://"),
        ("--otlp=http://a:b@127.0.0.1:9", {}, "cannot hold a user or a password"),
        ("--approval-webhook=http://127.0.0.1:9/a\r", {}, "has a space, a line break"),
        ("--otlp=http://127.0.0.1:9", {"OTEL_EXPORTER_OTLP_HEADERS": "a: b"}, "write NAME=VALUE"),
        ("--otlp=http://127.0.0.1:9", {"OTEL_EXPORTER_OTLP_HEADERS": "a=%0Ab"}, "write NAME=VALUE"),
        ("--approval-webhook=http://127.0.0.1:9", {"CLOCHE_WEBHOOK_SECRET": "x"}, "write whsec_"),
    ],
)
def test_bad_receiver_keeps_the_server_from_starting(
    container, service_home, flag, variables, complaint
):
    cloche = with_env(container, CLOCHE_HOME=str(service_home), **variables)
    done = cloche.command("serve", "--isolation=container", "--pool=base=0", flag)
    assert (done.returncode, complaint in done.stderr.decode()) == (125, True), done.stderr
