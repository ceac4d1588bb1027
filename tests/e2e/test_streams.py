"""A snapshot or a fork leaves the original's streams, connections and transfer count alone."""

import http.client
import itertools
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from conftest import engine
from e2b import Sandbox
from e2b_code_interpreter import Sandbox as Interpreter
from harness import PATIENCE, policy_file, wait_until
from volumes import home_on

# As fast as it can, so that the channel is full of frames whenever the sandbox is saved.
NUMBERS = """python3 -c '
import itertools, os
for n in itertools.count():
    if n % 64 == 0 and os.path.exists("stop"):
        break
    if n == 64:
        open("began", "w").close()
    print("%-999d" % n)
print(n)
'"""
SERVER = """
import os, socket, time
listener = socket.create_server(("", 8000))
open("listening", "w").close()
visitor = listener.accept()[0]
visitor.recv(65536)
visitor.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 13\\r\\n\\r\\nbefore\\n")
while not os.path.exists("stop"):
    time.sleep(0.05)
visitor.sendall(b"after\\n")
"""
CELL = """
import os, time
answer = 42
print("before")
open("began", "w").close()
while not os.path.exists("stop"):
    time.sleep(0.05)
print("after")
answer
"""
TALKER = """
exec 3<>/dev/tcp/api.test/7000; echo before >&3
until test -e stop; do sleep 0.05; done
echo after >&3; head -n 3 <&3
"""
API_TEST = {"allow_out": ["api.test"], "deny_out": ["0.0.0.0/0"]}


def save_in_every_way(sandbox, service, network=None):
    """Returns a copy: a fork, or on a tier that has none, one of its files with `network`."""
    service.output("snapshot", "--files-only", sandbox.sandbox_id)
    snapshot = sandbox.create_snapshot(**service.patient).snapshot_id
    if service.isolation == "container":
        return Sandbox.create(snapshot, network=network, **service.patient)
    (fork,) = sandbox.fork(**service.patient)
    return fork


@contextmanager
def numbers_streaming(sandbox):
    """Checks at the end that no line was lost or doubled."""
    command = sandbox.commands.run(NUMBERS, background=True, timeout=0)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(command.wait)
        wait_until(lambda: sandbox.files.exists("began"), "the first lines")
        try:
            yield
        finally:
            sandbox.commands.run("touch stop")
        *numbers, count = map(int, result.result(PATIENCE).stdout.split())
    assert count >= 64
    assert all(a == b for a, b in itertools.zip_longest(numbers, range(count)))


@pytest.mark.contract
def test_output_streams_through_snapshots_and_a_fork(service):
    sandbox = Sandbox.create(**service.patient)
    with numbers_streaming(sandbox):
        copy = save_in_every_way(sandbox, service)
    assert copy.commands.run("test ! -e stop && echo alive").stdout == "alive\n"


def test_cell_watcher_and_visitor_outlast_a_snapshot(saving_service):
    service = saving_service
    sandbox = Interpreter.create(**service.patient)
    sandbox.files.write("server.py", SERVER)
    sandbox.commands.run("python3 server.py", background=True, timeout=0)
    wait_until(lambda: sandbox.files.exists("listening"), "the server")
    visitor = http.client.HTTPConnection("127.0.0.1", service.port, timeout=PATIENCE)
    visitor.request(
        "GET", "/", None, {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": 8000}
    )
    with closing(visitor), visitor.getresponse() as page, ThreadPoolExecutor(1) as pool:
        assert page.readline() == b"before\n"
        cell = pool.submit(sandbox.run_code, CELL, timeout=0)
        wait_until(lambda: sandbox.files.exists("began"), "the cell")
        watcher = sandbox.files.watch_dir(".")
        try:
            copy = save_in_every_way(sandbox, service)
        finally:
            sandbox.files.write("stop", "")
        assert page.read() == b"after\n"
        done = cell.result(PATIENCE)
    assert (done.error, "".join(done.logs.stdout), done.text) == (None, "before\nafter\n", "42")
    assert "stop" in [event.name for event in watcher.get_new_events()]
    # In the copy the cell has lost its client, so it is interrupted and the context is free.
    assert copy.run_code("answer", timeout=PATIENCE).text == "42"


def copy_bytes(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def online(tier, world, serve, monkeypatch):
    """A server in the world, whose sandboxes may move 1 MiB each. The SDK connects from threads
    of its own, which are not in the world, so it is given a relay."""
    ceiling = policy_file(allow=["api.test:*"], max_transfer="1M")
    service = serve(world.host(engine(tier)), ceiling, inside=world.inside)

    def relay(client, *_):
        with world.inside(socket.create_connection, ("127.0.0.1", service.port)) as server:
            threading.Thread(target=copy_bytes, args=(client, server), daemon=True).start()
            copy_bytes(server, client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as door:
        door.daemon_threads = True
        threading.Thread(target=door.serve_forever, args=(0.05,)).start()
        for name, value in service.env.items():
            monkeypatch.setenv(
                name, value.replace(f":{service.port}", f":{door.server_address[1]}")
            )
        yield service
        door.shutdown()


@pytest.mark.contract
def test_outward_connection_stays_with_the_original(online, world):
    sandbox = Sandbox.create(network=API_TEST, **online.patient)
    talker = sandbox.commands.run(TALKER, background=True, timeout=0)
    wait_until(lambda: world.streams == [b"before\n"], "the connection")
    copy = save_in_every_way(sandbox, online, API_TEST)
    sandbox.files.write("stop", "")
    assert talker.wait().stdout == "welcome\nbefore\nafter\n"

    copy.files.write("stop", "")
    wait_until(lambda: copy.commands.list() == [], "the copy's connection to end")
    assert copy.commands.run("curl -s http://api.test").stdout == "hello\n"
    assert world.streams == [b"before\nafter\n"]


def test_transfer_count_outlasts_snapshots_and_a_change_of_policy(online, world):
    def fetched(by):
        return int(by.commands.run("curl -s http://api.test/www/big | wc -c").stdout)

    (world.www / "big").write_bytes(bytes(400_000))
    sandbox = Sandbox.create(network=API_TEST, **online.patient)
    assert fetched(sandbox) == 400_000
    copy = save_in_every_way(sandbox, online, API_TEST)
    assert fetched(sandbox) == 400_000
    sandbox.update_network(API_TEST)
    assert fetched(sandbox) < 400_000
    assert fetched(copy) == 400_000


def test_output_streams_through_a_save_that_fails(gvisor, monkeypatch):
    with home_on("ext4", "2G", gvisor, monkeypatch) as (service, disk):
        sandbox = Sandbox.create(**service.patient)
        with numbers_streaming(sandbox):
            disk.fill(leaving=80 << 20)
            done = service.cloche.command("snapshot", sandbox.sandbox_id)
            disk.empty()
        assert (done.returncode, b"no space left" in done.stderr.lower()) == (125, True), done


def test_request_that_comes_during_a_pause_waits_and_resumes_it(saving_service):
    """The SDK sends it on a connection that was open before the pause, which the pause cuts."""
    service = saving_service
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    sandbox = Sandbox.create(lifecycle=lifecycle, **service.patient)
    sandbox.files.write("note", "kept")
    sandbox.commands.run("head -c 100M /dev/urandom > slow-to-save")
    assert sandbox.files.read("note") == "kept"
    with service.cloche.background("pause", sandbox.sandbox_id) as pause:
        wait_until(lambda: [*service.home.glob("images/*/saved/*/*")], "the save to begin")
        assert sandbox.files.read("note", **service.patient) == "kept"
        assert pause.wait(PATIENCE) == 0
