"""In this order, since the last ones take nodes away."""

import json
import os
import signal
import ssl
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from e2b import Sandbox, Secret, Template
from harness import wait_until
from images import fail, succeed

NODES = ["n1", "n2", "n3"]


def create(count, **options):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda _: Sandbox.create(**options), range(count)))


def start_sleeper(sandbox):
    return sandbox.commands.run("exec sleep 9999", background=True).pid


def is_alive(sandbox, pid):
    return sandbox.commands.run(f"cat /proc/{pid}/comm").stdout == "sleep\n"


def test_creates_spread_and_lists_merge(cluster):
    made = [sandbox.sandbox_id for sandbox in create(9, metadata={"batch": "a"})]
    assert all(2 <= len(cluster.running_on(node)) <= 4 for node in NODES)
    Sandbox.pause(made[0])

    pages, listed = Sandbox.list(limit=4), []
    while pages.has_next:
        listed += pages.next_items()
    assert sorted(item.sandbox_id for item in listed) == sorted(made)
    assert [item.started_at for item in listed] == sorted(
        (item.started_at for item in listed), reverse=True
    )
    assert [item.sandbox_id for item in listed if item.state == "paused"] == made[:1]

    first, again = (
        cluster.request("POST", "/sandboxes", {"templateID": "base"}, Idempotency_Key="k")[1]
        for _ in range(2)
    )
    assert first["sandboxID"] == again["sandboxID"]


def test_sdk_sees_no_difference(cluster):
    sandbox = Sandbox.create()
    data = os.urandom(5 << 20)
    sandbox.files.write("large", data)
    with urllib.request.urlopen(sandbox.download_url("large")) as response:
        assert response.read() == data
    stat = ("POST", "/filesystem.Filesystem/Stat", {"path": "large"})
    assert cluster.request(*stat, X_Access_Token=sandbox._envd_access_token)[0] == 200
    assert cluster.request(*stat, X_Access_Token="guess")[0] == 401
    cat = sandbox.commands.run("head -n 1", background=True, stdin=True)
    sandbox.commands.send_stdin(cat.pid, "typed\n")
    assert cat.wait().stdout == "typed\n"

    name = sandbox.create_snapshot().snapshot_id
    assert [item.snapshot_id for item in Sandbox.list_snapshots().next_items()] == [name]
    sandbox.kill()
    copies = [Sandbox.create(name) for _ in range(3)]
    assert len({copy.sandbox_id[:4] for copy in copies}) > 1
    assert all(copy.files.read("large", format="bytes") == data for copy in copies)
    assert Sandbox.delete_snapshot(name)
    assert not sandbox.is_running()
    assert "lost" not in cluster.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]["message"]


def test_tasks_stay_with_their_node(cluster):
    task = cluster.request("POST", "/cloche/v1/tasks", {"prompt": "p"})[1]["taskID"]
    bound = create(3, metadata={"cloche_task": task})
    assert len({sandbox.sandbox_id[:4] for sandbox in bound}) == 1
    assert cluster.request("GET", "/cloche/v1/tasks")[1] == [task]
    assert cluster.request("GET", f"/cloche/v1/tasks/{task}/receipt")[0] == 200
    assert len({cluster.on(node).command("key", "public").stdout for node in NODES}) == 1


def test_both_hops_are_authenticated(cluster):
    assert cluster.request("GET", "/sandboxes", X_API_Key="e2b_guess")[0] == 401
    assert cluster.request("GET", "/cloche/node/v1/load")[0] == 403
    assert cluster.request("POST", "/cloche/v1/keys", {"owner": "x"})[0] == 403
    assert cluster.request("GET", "/sandboxes", Host="evil.test")[0] == 403

    def ask_node(certificate):
        context = ssl.create_default_context()
        context.check_hostname = False
        if certificate:
            context.load_cert_chain(cluster.folder / "secrets" / certificate)
        return cluster.request("GET", "/sandboxes", address=cluster.address("n1"), context=context)[
            0
        ]

    assert ask_node("gateway/own.pem") == 200
    for certificate in None, "node/own.pem", "gateway/public.pem":
        with pytest.raises(OSError):
            ask_node(certificate)

    sandbox = Sandbox.create()
    sandbox.pause()
    key = cluster.on("n2").command("key", "create", "other").stdout.decode().strip()
    assert cluster.request("GET", "/v2/sandboxes", X_API_Key=key) == (200, [])
    assert (
        cluster.request("POST", f"/sandboxes/{sandbox.sandbox_id}/connect", {}, X_API_Key=key)[0]
        == 404
    )
    succeed(cluster.on("n3"), "key", "rm", "other")
    wait_until(
        lambda: cluster.request("GET", "/v2/sandboxes", X_API_Key=key)[0] == 401,
        "the revocation",
        15,
    )
    assert "no quota" in fail(cluster.on("n1"), "key", "create", "--max-sandboxes=1", "other")


def test_keys_are_for_their_own_tasks_alone(cluster):
    files = [*cluster.folder.glob("*/alloc/*/*/secrets/*.pem")]
    assert {path.parts[-3] for path in files} == {"gateway", "node"}
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_paused_sandbox_resumes_on_another_node_and_on_only_one(cluster):
    sandbox = Sandbox.create()
    pid = start_sleeper(sandbox)
    others = [node for node in NODES if sandbox.sandbox_id not in cluster.running_on(node)]
    for contenders in others, NODES, NODES:
        sandbox.pause()
        assert not list(cluster.folder.glob("n?-home/images/*/saved/*"))
        with ThreadPoolExecutor(3) as pool:
            ends = pool.map(
                lambda node: cluster.on(node).command("resume", sandbox.sandbox_id).returncode,
                contenders,
            )
        (winner,) = [node for node, end in zip(contenders, ends, strict=True) if end == 0]
        assert [node for node in NODES if sandbox.sandbox_id in cluster.running_on(node)] == [
            winner
        ]
        assert is_alive(sandbox, pid)
    sandbox.kill()
    wait_until(
        lambda: not cluster.keys("saved/") and not cluster.keys("sandboxes/"),
        "the store to empty",
        15,
    )


class Recorder(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen = self.headers["X-Own"], self.headers["X-Stored"]
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def test_secrets_move_with_their_sandbox_and_the_bucket_has_none(cluster):
    own, first, second, literal = (f"canary-{os.urandom(12).hex()}" for _ in range(4))
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://api.test:{server.server_port}"
        flags = [f"--allow={url}", f"--secret=OWN@{url}", f"--secret=STORED@{url}"]
        Secret.create("stored", first)
        made = cluster.on("n1").command(
            "create", "--resolve=api.test=127.0.0.1", *flags, env={"OWN": own}
        )
        assert made.returncode == 0, made.stderr
        sandbox = Sandbox.connect(made.stdout.decode().strip())

        def sent():
            server.seen = None
            sandbox.commands.run(f'curl -s -H "X-Own: $OWN" -H "X-Stored: $STORED" {url}')
            return server.seen

        assert sent() == (own, first)
        rules = {"api.test": [{"transform": {"headers": {"X-Api-Key": literal}}}]}
        Sandbox.create(network={"rules": rules}).pause()
        sandbox.pause()
        keys = cluster.keys("")
        assert "cloche-v1/values/default/stored" in keys
        seal_key = (cluster.file.parent / "secrets.key").read_bytes().strip()
        for key in (key for key in keys if key.split("/")[1] not in ("images", "kits")):
            body = cluster.store.get_object(Bucket="cloche", Key=key)["Body"].read()
            assert (b"canary-" in body, seal_key in body) == (False, False), key

        assert cluster.on("n2").command("resume", sandbox.sandbox_id).returncode == 0
        assert sent() == (own, first)
        elsewhere = cluster.on("n3")
        assert elsewhere.command("secret", "set", "stored", input=second.encode()).returncode == 0
        wait_until(lambda: sent() == (own, second), "the rotation", 15)
        assert Secret.get_info("stored").version == 2
        assert elsewhere.command("secret", "rm", "stored").returncode == 0
        wait_until(lambda: sent() is None, "the revocation", 15)
        server.shutdown()
    assert cluster.keys("values/default/") == []


def test_damaged_part_is_refused_and_nothing_is_lost(cluster):
    sandbox = Sandbox.create()
    sandbox.files.write("note", "kept")
    others = cluster.keys("saved/")
    sandbox.pause()
    part = next(k for k in cluster.keys("saved/") if k not in others and not k.endswith("index"))
    original = cluster.store.get_object(Bucket="cloche", Key=part)["Body"].read()
    damaged = original[:-1] + bytes([original[-1] ^ 1])
    cluster.store.put_object(Bucket="cloche", Key=part, Body=damaged)
    with pytest.raises(Exception, match="does not match its digest"):
        sandbox.connect()
    cluster.store.put_object(Bucket="cloche", Key=part, Body=original)
    assert "store: 0" in succeed(cluster.on("n1"), "gc", f"--cluster={cluster.file}")
    assert sandbox.connect().files.read("note") == "kept"


def test_built_template_reaches_every_node(cluster):
    Path(cluster.folder, "note").write_text("everywhere")
    template = Template(file_context_path=cluster.folder).from_base_image().copy("note", "note")
    starts = template.set_envs({"WORD": " else"}).set_start_cmd(
        'echo -n "$WORD" >> note', "grep else note"
    )
    Template.build(starts, "shared")
    made = [Sandbox.create("shared") for _ in range(3)]
    assert len({sandbox.sandbox_id[:4] for sandbox in made}) > 1
    assert {sandbox.files.read("note") for sandbox in made} == {"everywhere else"}
    assert cluster.request("DELETE", "/templates/shared")[0] == 204
    wait_until(
        lambda: not list(cluster.folder.glob("n?-home/templates/shared")), "the nodes to follow", 15
    )


def test_silent_node_is_lost_until_it_answers_again(cluster):
    sandbox = Sandbox.create()
    (node,) = [node for node in NODES if sandbox.sandbox_id in cluster.running_on(node)]
    (api,) = cluster.pids(["cloche-api"], node)
    os.kill(api, signal.SIGSTOP)
    try:
        assert (
            "lost with its node"
            in cluster.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]["message"]
        )
    finally:
        os.kill(api, signal.SIGCONT)
    wait_until(sandbox.is_running, "the node to be heard again")


def test_drain_and_gateway_kill_under_load_lose_no_sandbox(cluster):
    sandboxes = create(6)
    pids = [start_sleeper(sandbox) for sandbox in sandboxes]
    leaving = cluster.running_on("n3")
    assert leaving
    assert cluster.pids(["cloche-api"], "n3")
    stop, acknowledged, complaints = threading.Event(), {}, []

    def work(sandbox):
        for number in range(100_000):
            if stop.wait(0.05):
                return
            try:
                sandbox.files.write("count", str(number))
                acknowledged[sandbox.sandbox_id] = number
            except Exception as error:
                complaints.append(str(error))

    with ThreadPoolExecutor(len(sandboxes)) as pool:
        try:
            pool.map(work, sandboxes)
            wait_until(lambda: len(acknowledged) == len(sandboxes), "the load")
            cluster.nomad("node", "drain", "-enable", "-yes", "-detach", cluster.client_id("n3"))
            (gateway,) = cluster.pids(["cloche-gateway"])
            os.kill(gateway, signal.SIGKILL)
            wait_until(lambda: not cluster.pids(["cloche-api"], "n3"), "the drain", 120)
            before = dict(acknowledged)
            wait_until(
                lambda: all(acknowledged[key] > before[key] for key in before), "the load to go on"
            )
        finally:
            stop.set()

    assert [text for text in complaints if "was lost" in text] == []
    assert leaving <= cluster.running_on("n1") | cluster.running_on("n2")
    for sandbox, pid in zip(sandboxes, pids, strict=True):
        assert is_alive(sandbox, pid)
        assert int(sandbox.files.read("count")) >= acknowledged[sandbox.sandbox_id]


def test_lost_node_reports_its_sandboxes_at_once_and_the_others_go_on(cluster):
    sandboxes = create(6)
    doomed, kept = (
        [s for s in sandboxes if (s.sandbox_id in cluster.running_on("n2")) == there]
        for there in (True, False)
    )
    paused = doomed.pop()
    paused.files.write("note", "safe")
    paused.pause()

    agent = next(
        pid
        for pid in cluster.pids(["nomad"])
        if b"-node=n2" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )
    for pid in [agent, *cluster.pids(["cloche", "cloche-api", "cloche-keeper"], "n2")]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    time.sleep(0.1)

    # Nomad has not noticed yet.
    assert len(json.loads(cluster.nomad("service", "info", "-json", "cloche-node"))) == 2
    status, answer = cluster.request("GET", f"/sandboxes/{doomed[0].sandbox_id}")
    assert (status, "lost with its node" in answer["message"]) == (404, True)
    assert not doomed[0].is_running()
    assert {item.sandbox_id for item in Sandbox.list().next_items()} == {
        s.sandbox_id for s in [*kept, paused]
    }
    assert paused.connect().files.read("note") == "safe"
    assert [s.commands.run("echo on").stdout for s in (kept[0], Sandbox.create())] == ["on\n"] * 2
