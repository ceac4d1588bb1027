"""serve --hibernate-after: idle sandboxes are saved, and their users cannot tell."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from e2b import RateLimitException
from e2b_code_interpreter import Sandbox
from harness import PATIENCE, wait_until
from images import fail
from service import note_of, with_note
from store import Store
from test_store import cluster, request, serve_words
from test_stored_secrets import API, FIRST, SECOND, sent, store
from volumes import home_on

IDLE = 0.2
OPTION = f"--hibernate-after={IDLE}"
DETACHED = "> /dev/null 2>&1 &"
# It does nothing until it is visited, and has the count of its visits only in memory.
COUNTER = """
import itertools, socket
listener = socket.create_server(("", 8000))
open("ready", "w").close()
for count in itertools.count(1):
    with listener.accept()[0] as visitor:
        visitor.recv(65536)
        visitor.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % count)
"""


@pytest.fixture
def saving_service(cloche, serve):
    return serve(cloche, OPTION)


@pytest.fixture
def sleepy(saving_service):
    return saving_service


def create(service, template="base", **options):
    return Sandbox.create(template, **options, **service.patient)


def id_of(sandbox):
    return getattr(sandbox, "sandbox_id", sandbox)


def is_asleep(service, sandbox):
    status, details = service.request("GET", f"/sandboxes/{id_of(sandbox)}")
    assert (status, details["state"]) == (200, "running")
    return details.get("hibernated", False)


def asleep(service, sandbox):
    wait_until(lambda: is_asleep(service, sandbox), "it to be hibernated")
    return sandbox


def events(service, sandbox):
    return [each["event"] for each in service.events() if each.get("sandbox") == id_of(sandbox)]


def visit(service, sandbox):
    return service.request("GET", "/", Host=sandbox.get_host(8000), X_API_Key=None)


def start_counter(sandbox, before=""):
    sandbox.files.write("counter.py", before + COUNTER)
    sandbox.commands.run(f"python3 counter.py {DETACHED} until test -e ready; do sleep 0.05; done")


def restart(service, *flags):
    service.stop()
    service.flags = flags
    service.start()


def test_looking_neither_wakes_it_nor_keeps_it_awake(sleepy):
    sandbox = create(sleepy, timeout=600)
    sandbox.files.write("note", "kept" * 100_000)
    before, own = sandbox.get_info(), f"/cloche/v1/sandboxes/{sandbox.sandbox_id}"
    paths = [own, f"{own}/usage", f"{own}/log", f"{own}/denials", f"{own}/labels", "/sandboxes"]
    paths += ["/cloche/v1/sandboxes", f"/sandboxes/{sandbox.sandbox_id}/logs"]
    stranger = {"E2b_Sandbox_Id": sandbox.sandbox_id, "X_API_Key": None}

    def look():
        assert sandbox.is_running()
        assert sandbox.get_info() == before
        assert [each.sandbox_id for each in Sandbox.list().next_items()] == [sandbox.sandbox_id]
        assert sandbox.get_metrics()[-1].mem_used > 0
        assert [sleepy.request("GET", path)[0] for path in paths] == [200] * len(paths)
        assert sleepy.request("GET", "/files?path=note", **stranger)[0] == 401
        return is_asleep(sleepy, sandbox)

    wait_until(look, "it to be hibernated")
    seen = events(sleepy, sandbox)
    assert look()
    wait_until(lambda: not [*sleepy.home.glob("live/*")], "its keeper to have gone")
    assert len(sleepy.request("GET", "/sandboxes")[1]) == 1
    assert sleepy.output("ls").splitlines()[1].split()[:2] == [sandbox.sandbox_id, "running"]
    assert b'cloche_sandboxes{state="hibernated"} 1\n' in sleepy.request("GET", "/metrics")[1]
    sandbox.set_timeout(900)
    again = Sandbox.connect(sandbox.sandbox_id, timeout=60)
    end = again.get_info().end_at
    assert (end - before.end_at).total_seconds() >= 300
    assert events(sleepy, sandbox) == seen

    assert again.files.read("note") == "kept" * 100_000
    assert (sandbox.get_info().end_at, sandbox.get_info().started_at) == (end, before.started_at)
    assert events(sleepy, sandbox)[len(seen) - 1 :][:2] == ["hibernated", "woken"]
    entries = map(json.loads, sleepy.output("log", "--json", sandbox.sandbox_id).splitlines())
    changes = [entry["change"] for entry in entries if entry["event"] == "lifecycle"]
    assert changes == ["created", "timeout_changed"]


def test_each_kind_of_request_wakes_it(sleepy):
    sandbox = create(sleepy)
    start_counter(sandbox)
    name, url = sandbox.sandbox_id, sandbox.download_url("counter.py").removeprefix(sleepy.url)
    own = f"/cloche/v1/sandboxes/{name}"

    def fork():
        (answer,) = sleepy.request("POST", f"/sandboxes/{name}/fork", {})[1]
        copy = Sandbox.connect(answer["sandbox"]["sandboxID"])
        return visit(sleepy, copy), copy.kill()

    def pause(**how):
        assert sleepy.request("POST", f"/sandboxes/{name}/pause", how)[0] == 204
        assert (sandbox.get_info().state, sandbox.is_running()) == ("paused", False)
        return sandbox.connect()

    for ask, expected in [
        (lambda: visit(sleepy, sandbox), (200, b"1")),
        (lambda: sandbox.commands.run("echo $E2B_SANDBOX_ID").stdout, f"{name}\n"),
        (lambda: sleepy.request("GET", url, X_API_Key=None), (200, COUNTER.encode())),
        (lambda: sleepy.output("cp", f"{name}:counter.py", "copy"), ""),
        (lambda: sleepy.request("POST", f"{own}/exec", {"command": ["true"]})[1]["exit_code"], 0),
        (lambda: sleepy.output("snapshot", "--name=kept", name), "kept"),
        (fork, ((200, b"2"), True)),
        (lambda: visit(sleepy, pause()), (200, b"2")),
        (lambda: pause(memory=False).files.read("counter.py"), COUNTER),
        (lambda: (sleepy.output("rollback", name, "kept"), visit(sleepy, sandbox))[1], (200, b"2")),
    ]:
        asleep(sleepy, sandbox)
        assert ask() == expected
    assert Path("copy").read_text() == COUNTER
    assert asleep(sleepy, sandbox).kill()
    assert "failed" not in events(sleepy, sandbox)


def test_cells_keep_their_variables_and_are_never_cut(sleepy):
    sandbox = create(sleepy, "python")
    cell = f"import time; x = 41; time.sleep({3 * IDLE}); x"
    assert sandbox.run_code(cell, **sleepy.patient).text == "41"
    assert asleep(sleepy, sandbox).run_code("x + 1", **sleepy.patient).text == "42"


def test_work_of_any_kind_keeps_it_awake(gvisor, serve, world):
    service = serve(world.host(gvisor), OPTION, inside=world.inside)

    def sh(sandbox, script):
        return service.output("exec", sandbox, "bash", "-c", script)

    def envd(sandbox, route, body):
        return service.request("POST", route, body, E2b_Sandbox_Id=sandbox)[1]

    def serving(before, *flags):
        sandbox = service.output("create", *flags, "base")
        start = f"python3 -c '{before}{COUNTER}' {DETACHED}"
        sh(sandbox, f"{start} until test -e ready; do sleep 0.05; done")
        return sandbox

    command, job, watched, asking = (
        service.output("create", "--ask-unlisted", "base") for _ in range(4)
    )
    start = json.dumps({"process": {"cmd": "sleep", "args": ["999"]}}).encode()
    headers = {"E2b_Sandbox_Id": command, "Content_Type": "application/connect+json"}
    with ThreadPoolExecutor(1) as pool:
        stream = len(start).to_bytes(5) + start
        cut = pool.submit(service.request, "POST", "/process.Process/Start", stream, **headers)
        wait_until(lambda: envd(command, "/process.Process/List", {})["processes"], "the command")
        restart(service, OPTION)  # after which no client follows it
        assert cut.exception()
    watcher = envd(watched, "/filesystem.Filesystem/CreateWatcher", {"path": "/tmp"})
    sh(asking, "curl -s --max-time 1 other.test; true")
    (question,) = json.loads(service.output("approvals", "--json"))
    connect = 'import socket; held = socket.create_connection(("api.test", 7000))'
    connected = serving(connect, "--allow=api.test:7000")
    spin = 'import threading; threading.Thread(target=exec, args=["while True: pass"]).start()'
    working = serving(spin, "--cpus=0.3")
    sh(job, f"python3 -c '{COUNTER}' {DETACHED} sleep 999 {DETACHED}")
    Path("data").mkdir()
    done = service.cloche.command("create", "--mount=data:/data", "base")
    mounted = done.stdout.decode().strip()
    busy = [command, job, watched, asking, connected, working, mounted]

    asleep(service, service.output("create", "base"))
    time.sleep(2 * IDLE)
    assert [each for each in busy if is_asleep(service, each)] == []

    kill = "for p in /proc/[0-9]*; do grep -qx {} $p/comm && kill ${{p#/proc/}}; done; true"
    for sandbox in working, connected:
        sh(sandbox, kill.format("python3"))
    for sandbox in command, job:
        sh(sandbox, kill.format("sleep"))
    envd(watched, "/filesystem.Filesystem/RemoveWatcher", watcher)
    service.output("deny", question["approvalID"])
    for sandbox in busy[:-1]:
        asleep(service, sandbox)


def test_it_ends_or_pauses_on_time_without_being_woken(sleepy):
    ending, pausing = create(sleepy), create(sleepy, lifecycle={"on_timeout": "pause"})
    pausing.files.write("note", "kept")
    for sandbox in ending, pausing:
        asleep(sleepy, sandbox).set_timeout(1)

    last = [["hibernated", "expired"], ["hibernated", "paused"]]
    wait_until(lambda: [events(sleepy, each)[-2:] for each in (ending, pausing)] == last, "both")
    assert (ending.is_running(), pausing.get_info().state) == (False, "paused")
    assert pausing.connect().files.read("note") == "kept"


def test_requests_that_race_with_saves_and_wakes_all_succeed(sleepy, seed):
    sandbox, draw = create(sleepy), random.Random(seed)
    sandbox.files.write("lines", "")
    rounds, width = 4, 4

    def append(number):
        assert sandbox.is_running()
        return sandbox.commands.run(f"echo {number} | tee -a lines").stdout

    with ThreadPoolExecutor(width) as pool:
        for turn in range(rounds):
            wait_until(lambda: [*sleepy.home.glob("images/*/saved/*")], "a save to begin")
            time.sleep(draw.uniform(0, 0.04 * turn))
            numbers = range(turn * width, (turn + 1) * width)
            assert [*pool.map(append, numbers)] == [f"{number}\n" for number in numbers]
    assert sorted(map(int, sandbox.files.read("lines").split())) == [*range(rounds * width)]
    entries = map(json.loads, sleepy.output("log", "--json", sandbox.sandbox_id).splitlines())
    results = [entry["ended_by"] for entry in entries if entry["event"] == "result"]
    assert results == ["exit"] * rounds * width


def test_restarts_and_crashes_lose_nothing(sleepy, seed):
    sandbox, draw = create(sleepy), random.Random(seed)
    start_counter(sandbox)
    end = sandbox.get_info().end_at

    def crash_soon():
        time.sleep(draw.uniform(0, 0.1))
        sleepy.process.kill()
        sleepy.process.wait()
        sleepy.start()

    wait_until(lambda: [*sleepy.home.glob("images/*/saved/*")], "a save to begin")
    crash_soon()
    assert visit(sleepy, sandbox) == (200, b"1")
    with ThreadPoolExecutor(1) as pool:
        target = {"E2b_Sandbox_Id": asleep(sleepy, sandbox).sandbox_id}
        pool.submit(sleepy.request, "GET", "/files?path=ready", **target)
        crash_soon()
    assert visit(sleepy, sandbox) == (200, b"2")

    asleep(sleepy, sandbox)
    restart(sleepy, "--on-stop=pause")
    restart(sleepy)
    assert (is_asleep(sleepy, sandbox), sandbox.get_info().end_at) == (True, end)
    assert visit(sleepy, sandbox) == (200, b"3")


def test_only_the_quota_counts_it_and_a_wake_without_room_loses_nothing(gvisor, serve):
    service = serve(gvisor, OPTION, "--max-sandboxes=1")
    key = service.output("key", "create", "--max-sandboxes=1", "limited")
    first = create(service, api_key=key)
    first.files.write("note", "kept")
    path = f"/sandboxes/{first.sandbox_id}"
    wait_until(lambda: "hibernated" in service.request("GET", path, X_API_Key=key)[1], "it")
    status, refusal = service.request("POST", "/sandboxes", {}, X_API_Key=key)
    assert (status, "quota is 1" in refusal["message"]) == (429, True)

    second = create(service)
    second.commands.run("sleep 999", background=True)
    with pytest.raises(RateLimitException, match=r"cannot be woken.*--max-sandboxes of 1"):
        first.files.read("note")
    second.kill()
    assert first.files.read("note") == "kept"
    service.output("key", "rm", "limited")


def test_a_save_that_fails_leaves_it_running(gvisor, monkeypatch):
    with home_on("ext4", "2G", gvisor, monkeypatch) as (service, disk):
        sandbox = with_note(service)
        disk.fill(leaving=80 << 20)
        restart(service, OPTION)
        (failure,) = wait_until(
            lambda: [each for each in service.events() if each["event"] == "failed"], "a failure"
        )
        assert "hibernate the sandbox, which runs on" in failure["error"]
        assert "no space left" in failure["error"].lower()
        assert not is_asleep(service, sandbox)
        disk.empty()
        assert service.output("exec", sandbox, "cat", "note") == "kept"
        assert note_of(service, asleep(service, sandbox)) == "kept"


def test_a_tasks_network_and_secrets_go_on_where_they_were(gvisor, serve, world, monkeypatch):
    monkeypatch.delenv("KEY", raising=False)
    service = serve(world.host(gvisor), OPTION, inside=world.inside)
    store(service, "key", FIRST)
    task = service.output("task", "create", "--prompt=p", *API)
    sandbox = service.output("create", f"--task={task}", *API, "base")
    own = f"/cloche/v1/sandboxes/{sandbox}"

    def denied():
        return [each["target"] for each in service.request("GET", f"{own}/denials")[1]["denied"]]

    assert sent(service, world, sandbox) == FIRST
    service.output("exec", sandbox, "curl", "-s", "other.test")
    labels = service.request("GET", f"{own}/labels")
    asleep(service, sandbox)
    store(service, "key", SECOND)
    assert (denied(), service.request("GET", f"{own}/labels")) == (["other.test:80"], labels)
    assert is_asleep(service, sandbox)
    assert sent(service, world, sandbox) == SECOND

    closed = {"allow_internet_access": False}
    asleep(service, sandbox)
    assert service.request("PUT", f"/sandboxes/{sandbox}/network", closed)[0] == 204
    service.output("exec", asleep(service, sandbox), "curl", "-s", "api.test")
    assert denied() == ["other.test:80", "api.test:80"]
    service.output("rm", sandbox)
    service.output("task", "rm", task)
    service.output("secret", "rm", "key")


def test_it_stays_on_its_node_until_a_drain_moves_it(own, monkeypatch):
    flags = ["--isolation=gvisor", OPTION]
    with Store().running() as bucket, cluster(own, bucket, monkeypatch, *flags) as (node, port):
        sandbox = request(port, "POST", "/sandboxes", {"templateID": "image"})[1]["sandboxID"]
        stored = f"cloche-v1/sandboxes/{sandbox}"

        def is_hibernated():
            (item,) = request(port, "GET", "/v2/sandboxes")[1]
            assert item["state"] == "running"
            return item.get("hibernated")

        wait_until(is_hibernated, "it to be hibernated")
        write = {"command": ["sh", "-c", "echo kept > note"]}
        assert request(port, "POST", f"/cloche/v1/sandboxes/{sandbox}/exec", write)[0] == 200
        wait_until(is_hibernated, "it to be hibernated again")
        assert stored not in bucket.objects
        node.terminate()
        node.communicate(timeout=PATIENCE)
        assert (stored in bucket.objects, [*Path("home").glob("images/*/saved/*")]) == (True, [])
        with own.background(*serve_words(0), "--isolation=gvisor"):
            wait_until(own.status, "the next node")
            done = own.command("exec", sandbox, "cat", "note")
            assert done.stdout == b"kept\n", done.stderr.decode()
            assert own.command("rm", sandbox).returncode == 0


def test_an_option_that_cannot_be_honoured_is_refused(container):
    words = ["serve", "--pool=base=0", "--isolation=container"]
    assert "container tier cannot save memory" in fail(container, *words, "--hibernate-after=1m")
    assert "at least 100ms" in fail(container, *words, "--hibernate-after=0")
    assert "not a duration" in fail(container, *words, "--hibernate-after=soon")


def test_a_container_from_an_earlier_server_stays_awake(container, gvisor, serve):
    service = serve(container)
    sandbox = with_note(service)
    service.isolation = gvisor.isolation
    restart(service, OPTION)
    asleep(service, service.output("create", "base"))
    assert events(service, sandbox) == ["created"]
