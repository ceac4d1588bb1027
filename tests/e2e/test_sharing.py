"""No client, owner or sandbox can take what the others need."""

import json
import resource
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from e2b import Sandbox
from harness import PATIENCE, children_of, output_of, wait_until
from images import bring, busybox, layout, succeed
from service import with_note

INOTIFY = """
import ctypes, sys
made = sum(ctypes.CDLL(None).inotify_init() >= 0 for _ in range(int(sys.argv[1])))
print(made, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def plain(serve, container):
    return serve(container)


@pytest.fixture
def many_files():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < 16_000:
        pytest.skip(f"the hard limit on open files is {most}, which lowers the server's bounds")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def connect(stack, service, data):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 30))
    with suppress(OSError):
        connection.sendall(data)
    return connection


def is_closed(connection):
    connection.setblocking(False)
    try:
        return connection.recv(100) == b""
    except ConnectionError:
        return True
    except BlockingIOError:
        return False


def test_strangers_connections_make_way_for_a_client_with_a_key(plain, many_files):
    sandbox = Sandbox.create()
    stream = sandbox.commands.run("read -r line; echo $line", background=True, stdin=True)
    with ExitStack() as stack:
        strangers = [connect(stack, plain, b"GET /") for _ in range(5200)]
        assert plain.request("GET", "/sandboxes")[0] == 200
        assert is_closed(strangers[0])
    sandbox.commands.send_stdin(stream.pid, "not cut\n")
    assert stream.wait().stdout == "not cut\n"


@pytest.mark.parametrize(
    "before", [b"", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"], ids=["first", "later"]
)
def test_head_has_one_deadline(plain, before):
    with ExitStack() as stack:
        slow = connect(stack, plain, before)
        assert not before or slow.recv(1000).startswith(b"HTTP/1.1 200")
        slow.sendall(b"GET /")

        def is_cut():
            time.sleep(0.5)
            with suppress(OSError):
                slow.sendall(b"a")
            return is_closed(slow)

        assert not is_cut()
        wait_until(is_cut, "the server to give up", 30)


def test_one_owners_requests_leave_room_for_anothers(plain, many_files):
    other = plain.output("key", "create", "other")
    head = (
        f"POST /sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {other}\r\n"
        "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n"
    )
    with ExitStack() as stack:
        answers = [connect(stack, plain, head.encode()).recv(12) for _ in range(2049)]
        assert answers == [b"HTTP/1.1 100"] * 2048 + [b"HTTP/1.1 429"]
        assert plain.request("GET", "/sandboxes")[0] == 200
        assert plain.output("ls", "--json") == "[]"
    wait_until(lambda: b"cloche_connections 1\n" in plain.request("GET", "/metrics")[1], "room")


def test_uploads_and_builds_are_bounded_for_each_owner(plain):
    other = plain.output("key", "create", "other")

    def offer(name, **key):
        return plain.request("GET", f"/templates/app/files/{name}", **key)[1]

    def announce(**key):
        return plain.request("POST", "/v3/templates", {"name": "app"}, **key)[1]["buildID"]

    def is_known(build, **key):
        return plain.request("GET", f"/templates/app/builds/{build}/status", **key)[0] == 200

    for key in {}, {"X_API_Key": other}:
        url = offer("first", **key)["url"].removeprefix(plain.url)
        assert plain.request("PUT", url, b"files")[0] == 200
    mine, theirs = announce(), announce(X_API_Key=other)
    urls = [offer("second", **key)["url"] for key in ({}, {"X_API_Key": other})]
    for number in range(4096):
        offer(number, X_API_Key=other)
    for _ in range(1024):
        announce(X_API_Key=other)
    assert [plain.request("PUT", url.removeprefix(plain.url), b"x")[0] for url in urls] == [
        200,
        401,
    ]
    assert (offer("first")["present"], offer("first", X_API_Key=other)["present"]) == (True, True)
    assert (is_known(mine), is_known(theirs, X_API_Key=other)) == (True, False)


def test_one_owners_builds_leave_a_turn_for_anothers(plain):
    other = plain.output("key", "create", "other")

    def start(number, **key):
        build = plain.request("POST", "/v3/templates", {"name": "slow"}, **key)[1]["buildID"]
        steps = {"steps": [{"type": "RUN", "args": [f"sleep 60{number}"]}]}
        return plain.request("POST", f"/v2/templates/slow/builds/{build}", steps, **key)[0]

    assert [start(number, X_API_Key=other) for number in range(6)] == [202] * 6
    wait_until(lambda: len(list(plain.home.glob("live/*"))) == 4, "the builds' steps")
    assert [start(0), start(1)] == [202, 202]
    wait_until(lambda: len(list(plain.home.glob("live/*"))) == 5, "the other owner's turn")
    plain.stop()
    wait_until(lambda: not list(plain.home.glob("live/*")), "the builds to end")
    succeed(plain.cloche, "gc")


def test_url_without_a_sandbox_reads_no_other_records(plain):
    padding = {str(number): "x" * 1000 for number in range(60)}
    sandboxes = [Sandbox.create(metadata=padding) for _ in range(45)]  # more than SQLite caches
    sandboxes[-1].files.write("note", "found")
    signed = sandboxes[-1].download_url("note").removeprefix(plain.url)
    plain.stop()
    plain.start()
    (api,) = children_of(plain.process.pid, "cloche-api")

    def bytes_read():
        return int(Path(f"/proc/{api}/io").read_text().split()[1])

    before = bytes_read()
    for _ in range(50):
        assert plain.request("GET", "/files?path=note", X_API_Key=None)[0] == 401
        assert plain.request("GET", signed.replace("note", "else"), X_API_Key=None)[0] == 401
        assert plain.request("GET", signed, X_API_Key=None) == (200, b"found")
    assert bytes_read() - before < 20 << 20


@pytest.mark.contract
def test_timeout_ends_a_command_whose_output_nobody_reads(service):
    sandbox = with_note(service)
    token = service.request("GET", f"/sandboxes/{sandbox}")[1]["envdAccessToken"]
    message = json.dumps({"process": {"cmd": "yes"}}).encode()
    head = (
        f"POST /process.Process/Start HTTP/1.1\r\nHost: localhost\r\nE2b-Sandbox-Id: {sandbox}\r\n"
        f"X-Access-Token: {token}\r\nConnect-Timeout-Ms: 8000\r\n"
        f"Content-Type: application/connect+json\r\nContent-Length: {len(message) + 5}\r\n\r\n"
    )

    def runs():
        return service.cloche.command("exec", sandbox, "pgrep", "-x", "yes").returncode == 0

    with ExitStack() as stack:
        connect(stack, service, head.encode() + len(message).to_bytes(5) + message)
        wait_until(runs, "the command")
        wait_until(lambda: not runs(), "its timeout", 40)


def test_each_container_has_its_own_inotify_instances(container):
    most = Path("/proc/sys/fs/inotify/max_user_instances").read_text().strip()
    if int(most) > 10_000:
        pytest.skip(f"this host allows {most} inotify instances, too many to use up")
    words = ["--", "python3", "-c", INOTIFY]
    with container.start(*words, most, stdin=subprocess.PIPE) as greedy:
        assert int(greedy.stdout.readline()) > int(most) / 2
        assert output_of(container.json(*words, "8")) == "8\n"
        greedy.communicate(timeout=PATIENCE)


def test_template_can_be_removed_just_after_a_run(cloche, at_home):
    cloche = at_home(cloche)
    image = layout("image", busybox())
    bring(cloche, image, "--name=pooled", "--warm-up=true")
    fill = "busybox dd if=/dev/zero of=slow-to-remove bs=1M count=400"
    with cloche.serve("pooled=0"):
        for _ in range(2):
            bring(cloche, image)
            assert cloche.run("--template=image", "--", "sh", "-c", fill).returncode == 0
            succeed(cloche, "template", "rm", "image")
