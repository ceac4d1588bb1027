"""The server itself: keys, limits, restarts, and the ways into and out of a sandbox."""

import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from conftest import engine
from e2b import (
    AuthenticationException,
    NotFoundException,
    RateLimitException,
    Sandbox,
    SandboxException,
)
from harness import BUILD, HOME, OWN_MOUNT, children_of, policy_file, wait_until

pytestmark = pytest.mark.quick

STATUS = "curl -s -o /dev/null -w '%{http_code} ' "
WEB_SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Go\\r\\nUpgrade: websocket\\r\\n")
            self.wfile.write(b"Connection: Upgrade\\r\\n\\r\\n")
            for line in self.rfile:
                self.wfile.write(line.upper())
        else:
            self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + str(self.headers).encode())
        self.close_connection = True
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


@pytest.fixture
def plain(serve, container):
    return serve(container)


def test_each_owner_sees_only_its_own(plain):
    mine, key = Sandbox.create(), plain.output("key", "create", "--max-sandboxes=1", "other")
    snapshot = mine.create_snapshot().snapshot_id
    theirs = Sandbox.create(api_key=key)
    assert [info.sandbox_id for info in Sandbox.list(api_key=key).next_items()] == [
        theirs.sandbox_id
    ]
    assert not Sandbox.kill(mine.sandbox_id, api_key=key) and not Sandbox.delete_snapshot(
        snapshot, api_key=key
    )
    with pytest.raises(NotFoundException):
        Sandbox.connect(mine.sandbox_id, api_key=key)
    assert plain.request("POST", "/v2/sandboxes", {"templateID": snapshot}, X_API_Key=key)[0] == 404
    with pytest.raises(RateLimitException, match=r"maximum number of concurrent.*quota is 1"):
        Sandbox.create(api_key=key)

    again = re.search(r"e2b_\w+", plain.output("env"))[0]
    assert Sandbox.connect(mine.sandbox_id, api_key=again).is_running()
    assert len(json.loads(plain.output("ls", "--json"))) == 2
    assert not any(key.encode() in path.read_bytes() for path in plain.home.glob("state.db*"))
    assert plain.request("POST", "/cloche/v1/keys", {})[0] == 403
    plain.output("key", "rm", "other")
    with pytest.raises(AuthenticationException):
        Sandbox.list(api_key=key).next_items()


def test_tokens_origins_and_hosts(plain):
    made = [plain.request("POST", "/v2/sandboxes", {})[1] for _ in range(2)]
    inside = {"E2b_Sandbox_Id": made[0]["sandboxID"], "X_API_Key": None}
    own, others = (each["envdAccessToken"] for each in made)

    def status(path, body=None, **headers):
        return plain.request("GET" if body is None else "POST", path, body, **headers)[0]

    assert [
        status("/process.Process/List", {}, **inside, X_Access_Token=token)
        for token in (own, others, None)
    ] == [200, 401, 401]
    assert status("/execute", {"code": "1"}, **inside, E2b_Sandbox_Port="49999") == 401
    assert status("/cloche/layer", **inside, X_Access_Token=own) == 404
    assert [status("/v2/sandboxes", X_API_Key=key) for key in (None, "e2b_00")] == [401, 401]
    hosts = ["localhost", "127.0.0.1:1", "evil.test", "localhost.evil.test"]
    assert [status("/v2/sandboxes", Host=host) for host in hosts] == [200, 200, 403, 403]
    assert status("/v2/sandboxes", Origin="http://evil.test") == 403
    assert status("/health", **inside, Origin="null", Upgrade="websocket") == 403
    assert status("/v2/sandboxes", "{}", Content_Type="text/plain") == 415
    assert (plain.home / "api.sock").stat().st_mode & 0o777 == 0o600
    assert (plain.home / "state.db").stat().st_mode & 0o777 == 0o660  # the group is the API's own


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"volumeMounts": [{"name": "v"}]}, 400, '"volumeMounts"'),
        ({"network": {"egressProxy": {"address": "a:1"}}}, 400, '"network.egressProxy"'),
        ({"network": {"denyOut": ["name.test"]}}, 400, "denyOut"),
        ({"timeout": "soon"}, 400, "whole number"),
        ({"cpuCount": 9999}, 400, "--cpus"),
        ({"envVars": {"A": 1}}, 400, "must be text"),
        ({"cloche": {"engine": "jail"}}, 403, "operator"),
        ({"metadata": {"a": "x" * 2**21}}, 413, "1 MiB"),
        ("[" * 100_000, 413, "nested"),
        ("{", 400, "JSON"),
        ({"volumeMounts": [], "mcp": None, "memoryMB": 256}, 201, "256"),
    ],
    ids=range(11),
)
def test_what_is_not_honoured_is_refused(plain, body, status, words):
    got, answer = plain.request("POST", "/v2/sandboxes", body)
    assert (got, words in answer.get("message", str(answer))) == (status, True)


def test_resume_can_leave_the_memory_behind(plain):
    sandbox = Sandbox.create()
    sandbox.commands.run("echo kept > note; sleep 600 &")
    sandbox.pause()
    assert (
        plain.request("POST", f"/v2/sandboxes/{sandbox.sandbox_id}/connect", {"memory": False})[0]
        == 201
    )
    assert sandbox.commands.run("cat note; pgrep -xc sleep; true").stdout == "kept\n0\n"


def test_retried_create_makes_one_sandbox(plain):
    made = [
        plain.request("POST", "/v2/sandboxes", {}, Idempotency_Key=key)[1]["sandboxID"]
        for key in "aab"
    ]
    assert made[0] == made[1] != made[2]


def test_new_sandboxes_are_refused_and_old_ones_kept(serve, container):
    service = serve(container, "--max-sandboxes=1")
    old = Sandbox.create()
    assert service.request("POST", "/v2/sandboxes", {})[0] == 429
    service.stop()
    service.flags = ["--min-free-memory=1000G"]
    service.start()
    status, answer = service.request("POST", "/v2/sandboxes", {})
    assert (
        status,
        "short of memory" in answer["message"],
        old.commands.run("echo kept").stdout,
    ) == (429, True, "kept\n")


def test_health_metrics_and_log(plain):
    sandbox = Sandbox.create()
    assert plain.request("GET", "/healthz", X_API_Key=None) == (200, {"status": "ok"})
    assert (
        b'cloche_sandboxes{state="running"} 1\n'
        in plain.request("GET", "/metrics", X_API_Key=None)[1]
    )
    assert plain.request("GET", "/volumes")[0] == 501
    wait_until(lambda: len(plain.events()) > 1, "the log, which follows the answer")
    assert [(line["event"], line.get("sandbox")) for line in plain.events()] == [
        ("created", sandbox.sandbox_id),
        ("refused", None),
    ]


def test_sandboxes_outlive_a_killed_server(service):
    running, paused, brief = (Sandbox.create(**service.patient) for _ in range(3))
    pids = [
        each.commands.run("cat > got", background=True, stdin=True, timeout=0).pid
        for each in (running, paused)
    ]
    paused.pause(**service.patient)
    brief.set_timeout(1)
    service.process.kill()
    service.process.wait()
    stray = next(service.home.glob("images/*")) / "saved/stray"
    stray.mkdir(parents=True)
    time.sleep(1)
    service.start()

    wait_until(lambda: not brief.is_running(), "the expired one to be reaped")
    paused.connect(**service.patient)
    for each, pid in zip((running, paused), pids, strict=True):
        each.commands.send_stdin(pid, "alive")
        wait_until(lambda f=each.files: f.exists("got") and f.read("got") == "alive", "its process")
    assert not stray.exists()


def test_sandbox_that_dies_is_noticed(plain):
    sandbox = Sandbox.create()
    (keeper,) = children_of(plain.process.pid, "cloche-keeper")
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not sandbox.is_running(), "its end")
    assert (
        Sandbox.list().next_items(),
        sandbox.kill(),
        "lost" in [line["event"] for line in plain.events()],
    ) == ([], False, True)


@pytest.mark.contract
def test_failed_pause_leaves_it_running(saving_service):
    sandbox = Sandbox.create(**saving_service.patient)
    pid = sandbox.commands.run("sleep 600", background=True, timeout=0).pid
    saved = (saving_service.home / "templates/base").resolve() / "saved"
    saved.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", OWN_MOUNT, saved], check=True)
    try:
        with pytest.raises(SandboxException, match="save the sandbox"):
            sandbox.pause(**saving_service.patient)
    finally:
        subprocess.run(["umount", "--lazy", saved], check=True)
    assert [process.pid for process in sandbox.commands.list()] == [pid]
    assert sandbox.pause(**saving_service.patient)


def test_paused_sandbox_opens_after_an_upgrade(serve, tmp_path):
    service = serve(engine("gvisor").copied_to(tmp_path / "installed"))
    sandbox = Sandbox.create(**service.patient)
    pid = sandbox.commands.run("sleep 600", background=True, timeout=0).pid
    sandbox.pause()
    service.stop()
    for name in "cloche-agent", "runsc":
        (tmp_path / "installed" / name).unlink()
    shutil.copytree((BUILD / "runsc").resolve().parent, tmp_path / "other")
    (tmp_path / "installed/runsc").symlink_to(tmp_path / "other/runsc")
    (tmp_path / "installed/cloche-agent").symlink_to("/bin/false")
    service.start()
    assert [process.pid for process in sandbox.connect().commands.list()] == [pid]


def test_database_of_a_later_release_is_left_alone(container, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    for name in "images", "templates":
        subprocess.run(["cp", "--archive", "--link", HOME / name, home], check=True)
    with closing(sqlite3.connect(home / "state.db")) as db:
        db.execute("PRAGMA user_version = 999")
    before = (home / "state.db").read_bytes()
    done = container.command("serve", "--isolation=container", env={"CLOCHE_HOME": str(home)})
    assert (
        done.returncode,
        b"a later release" in done.stderr,
        (home / "state.db").read_bytes(),
    ) == (125, True, before)


@pytest.mark.contract
def test_server_in_a_sandbox_is_reached(service):
    network = {"allow_public_traffic": False, "mask_request_host": "inner:${PORT}"}
    sandbox = Sandbox.create(network=network, **service.patient)
    sandbox.files.write("web.py", WEB_SERVER)
    token = {"E2B_Traffic_Access_Token": sandbox.traffic_access_token}
    by_name = {"Host": sandbox.get_host(8000), "Origin": "http://any.test"}
    assert service.request("GET", "/", **by_name, **token)[0] == 502
    sandbox.commands.run("python3 web.py", background=True, timeout=0)
    wait_until(lambda: service.request("GET", "/", **by_name, **token)[0] == 200, "the server")

    status, seen = service.request(
        "GET", "/", E2b_Sandbox_Id=sandbox.sandbox_id, E2b_Sandbox_Port="8000", **token
    )
    assert (status, b"Host: inner:8000" in seen, b"Token" in seen, b"e2b_" in seen) == (
        200,
        True,
        False,
        False,
    )
    assert service.request("GET", "/", **by_name)[0] == 403
    own = service.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]["envdAccessToken"]
    for given, is_seen in (own, False), ("the-applications", True):
        seen = service.request("GET", "/", **by_name, **token, X_Access_Token=given)[1]
        assert (given.encode() in seen) == is_seen
    with (
        socket.create_connection(("127.0.0.1", service.port), 30) as raw,
        raw.makefile("rb") as answers,
    ):
        raw.sendall(
            f"""GET / HTTP/1.1\r\nHost: {sandbox.get_host(8000)}\r
Upgrade: websocket\r\nConnection: Upgrade\r
E2B-Traffic-Access-Token: {sandbox.traffic_access_token}\r\n\r\nearly\n""".encode()
        )
        assert next(iter(answers.readline, b"\r\n")).startswith(b"HTTP/1.1 101")
        list(iter(answers.readline, b"\r\n"))
        raw.sendall(b"later\n")
        assert (answers.readline(), answers.readline()) == (b"EARLY\n", b"LATER\n")


@pytest.mark.contract
def test_network_is_closed_until_asked_for_and_follows_the_sandbox(tier, world, serve):
    service = serve(world.host(engine(tier)), inside=world.inside)

    def create(**fields):
        return service.request("POST", "/v2/sandboxes", fields)[1]["sandboxID"]

    def reach(sandbox):
        script = f"for h in api.test:8080 other.test 10.9.0.5; do {STATUS} $h; done; true"
        return service.output("exec", sandbox, "bash", "-c", script)

    closed = create(allow_internet_access=True)
    opened = create(network={"allowOut": ["api.test", "10.9.0.5"], "denyOut": ["0.0.0.0/0"]})
    assert (reach(closed), reach(opened)) == ("403 403 403", "200 403 403")
    denials = service.request("GET", f"/cloche/v1/sandboxes/{closed}/denials")[1]["denied"]
    assert denials[0]["target"] == "api.test:8080"

    service.output(
        "exec", opened, "bash", "-c", "exec 3<>/dev/tcp/api.test/7000; cat <&3 >log 2>&1 &"
    )
    service.output("pause", opened)
    service.output("resume", opened)
    assert reach(opened) == "200 403 403"
    assert (
        service.request("PUT", f"/sandboxes/{opened}/network", {"allowOut": ["other.test"]})[0]
        == 204
    )
    assert reach(opened) == "403 200 403"
    assert [address for address, _ in world.connections if address == "10.9.0.5"] == []


def test_operator_opens_the_network_and_never_the_api(container, world, serve):
    ceiling = policy_file(allow=["api.test", "own.test:*"], resolve={"own.test": "127.0.0.1"})
    service = serve(world.host(container), ceiling, "--allow=*:*", inside=world.inside)
    hosts = f"api.test other.test own.test own.test:{service.port}/healthz"
    script = f"for h in {hosts}; do {STATUS} $h; done"
    for fields, expected in (
        ({}, "200 403 200 403"),
        ({"allow_internet_access": False}, "403 403 403 403"),
    ):
        sandbox = service.request("POST", "/v2/sandboxes", fields)[1]["sandboxID"]
        assert service.output("exec", sandbox, "bash", "-c", script) == expected
    assert "own API" in service.cloche.sh(script, "--allow=*:*")["denied"][-1]["reason"]
