"""POST /cloche/v1/run: what `cloche run --json` does, for a client that has only HTTP."""

import hashlib
import http.client
import json
import os
import re
import ssl
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from console_session import Site
from harness import PATIENCE, children_of, policy_file, wait_until
from images import bring, busybox, layout
from own_logs import causes_logged, logged
from store import NODE, Store, free_port, set_up

RUN = "/cloche/v1/run"
SLEEP = {"command": ["sleep", "600"], "timeout": "10m"}
NEW, OLD = (f"canary-{os.urandom(12).hex()}" for _ in range(2))


@pytest.fixture
def plain(serve, container):
    return serve(container)


def shell(script, **more):
    return {"command": ["bash", "-c", script], "timeout": PATIENCE, **more}


def run(service, body, **headers):
    status, answer = service.request("POST", RUN, body, **headers)
    assert status == 200, answer
    return answer


def contents(answer):
    return {item["path"]: b64decode(item.pop("content_base64")) for item in answer["artifacts"]}


@contextmanager
def under_way(service, body, **headers):
    """Yields the connection of a run once its sandbox is there."""
    with closing(http.client.HTTPConnection("127.0.0.1", service.port, PATIENCE)) as connection:
        service.inside(connection.connect)
        usual = {"X-API-Key": service.env["E2B_API_KEY"]}
        connection.request("POST", RUN, json.dumps(body), usual | headers)
        wait_until(lambda: service.cloche.status()["sandboxes"] == 1, "the run's sandbox")
        yield connection


EVERYTHING = r"""
id -un; sudo -n true 2>/dev/null || echo no sudo; echo "$MODE"; cat; bin/tool; cat a/b/c.bin > copy
printf 'caf\303\251 \377\0' >&2; echo more >> notes.txt; mkdir .git; echo x > .git/config
ln -s /etc/passwd link; curl -s http://denied.test > /dev/null; head -c 5000 /dev/zero; exit 3
"""


@pytest.mark.tiers("container", "gvisor")
def test_it_answers_as_the_command_line_prints(service):
    files = {"notes.txt": "é\n".encode(), "a/b/c.bin": bytes(range(256)), "a/empty": b""}
    files |= {"a.txt": b"", "bin/tool": b"#!/bin/sh\necho tool\n"}
    for name, data in files.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_bytes(data)
    Path("in/bin/tool").chmod(0o755)
    listed = [
        {"path": name, "content_base64": b64encode(data).decode(), "executable": "bin/" in name}
        for name, data in files.items()
    ]
    listed[0] = {"content": "é\n", "path": "notes.txt"}
    flags = ["--in=in/.", "--out=out", "--env=MODE=a=b", "--max-output=1K"]
    more = {"files": listed, "stdin": "fed\0\n", "env": {"MODE": "a=b"}, "max_output": "1K"}

    pairs = [
        (
            service.cloche.sh(EVERYTHING, *flags, input=b"fed\0\n"),
            run(service, shell(EVERYTHING, **more)),
        ),
        (service.cloche.json("--", "nothing"), run(service, {"command": ["nothing"]})),
        (
            service.cloche.json("--timeout=100ms", "--", "sleep", "60"),
            run(service, {"command": ["sleep", "60"], "timeout": 0.1}),
        ),
    ]
    first = pairs[0][1]
    assert contents(first) == {"copy": bytes(range(256)), "notes.txt": "é\nmore\n".encode()}
    assert first["stdout"].startswith("user\nno sudo\na=b\nfed\0\ntool\n")
    assert {item["reason"] for item in first["withheld"]} == {"held_back", "not_regular"}
    assert [answer["exit_code"] for _, answer in pairs] == [3, 127, 124]
    for printed, answer in pairs:
        assert re.fullmatch("[0-9a-f]{20}", answer.pop("sandboxID"))
        for each in printed, answer:
            each["timings_ms"] = list(each["timings_ms"])
            each["notice"] = each.get("notice", "").split(" (")[0]
            for key in "artifacts", "withheld":
                each[key].sort(key=lambda item: item["path"])
        assert answer == printed


def test_code_takes_the_warm_interpreter_from_a_pool(serve, gvisor):
    service = serve(gvisor, "--pool=python=1")
    service.cloche.wait_for_full_pools()
    code = "import sys; warm = 'pandas' in sys.modules; import matplotlib.pyplot as plt\n"
    code += "plt.plot([1, 2]); plt.show(); print(warm, sys.argv[1:], input())"
    answer = run(service, {"code": code, "args": ["x"], "stdin": "hi\n", "timeout": PATIENCE})
    assert (answer["stdout"], answer["started_from"]) == ("True ['x'] hi\n", "pool")
    assert contents(answer)["figure-1.png"].startswith(b"\x89PNG")


def test_real_sizes_pass_through_little_memory(serve, container, monkeypatch):
    # Or the sanitizer would keep all that is freed.
    monkeypatch.setenv("ASAN_OPTIONS", os.environ["ASAN_OPTIONS"] + ":quarantine_size_mb=1")
    plain = serve(container)
    (api,) = children_of(plain.process.pid, "cloche-api")
    data = os.urandom(50_000_000)
    # Every kind of character lies across the end of some piece.
    text = 'a\\"\n\0é漢😀' * 150_000
    files = [{"path": "big", "content_base64": b64encode(data).decode()}]
    files += [{"path": f"many/{n % 50}/{n}", "content": str(n)} for n in range(3000)]
    files += [{"path": "text", "content": text}]
    script = "cp big again; cp -r many more; cat text; (cat; head -c 1000000 big) >&2"
    escaped = json.dumps(shell(script, files=files))
    body = escaped[:-1] + ', "stdin": ' + json.dumps(text, ensure_ascii=False) + "}"

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{api}/status").read_text())[1]) * 1024

    before = peak()
    answer = run(plain, body.encode())
    got = contents(answer)
    assert got.pop("again") == data
    assert got == {f"more/{n % 50}/{n}": str(n).encode() for n in range(3000)}
    assert answer["labels"] == ["untrusted"]
    assert answer["stdout"] == text and "stdout_base64" not in answer
    assert b64decode(answer["stderr_base64"]) == text.encode() + data[:1_000_000]
    assert hashlib.sha256(data).hexdigest() in {item["sha256"] for item in answer["artifacts"]}
    assert peak() - before < 30_000_000


TRUE = {"command": ["true"]}
FILE = {"path": "a", "content": ""}
REFUSALS = [
    ({}, 400, 'give one of "command"'),
    ({"command": "ls -l"}, 400, '["sh", "-c"'),
    ({"command": []}, 400, "name of a program"),
    ({"command": ["sleep", 1]}, 400, '"command[1]" must be text'),
    ({"command": ["echo", "x" * 130_000]}, 400, "exceed 120"),
    ({"command": ["echo", "\0"]}, 400, "\\u0000"),
    ({"script": "a.py"}, 400, 'not among "files"'),
    ({"code": "", "files": [{"path": "stdin.py", "content": ""}]}, 400, '"script"'),
    (TRUE | {"maxOutput": 1}, 400, 'write "max_output"'),
    (TRUE | {"mount": ["/etc:/mnt"]}, 400, 'no field "mount"'),
    (TRUE | {"colour": 1}, 400, '"colour"'),
    (TRUE | {"template": "nothing"}, 404, "'nothing' was not found"),
    (TRUE | {"task": "nothing"}, 404, "the task 'nothing'"),
    (TRUE | {"isolation": "gvisor"}, 400, "this server gives container"),
    (TRUE | {"memory": "3G"}, 400, "--max-memory is 2"),
    (TRUE | {"memory": 512}, 400, "with its unit"),
    (TRUE | {"timeout": "soon"}, 400, "\"timeout\": 'soon' is not a duration"),
    (TRUE | {"timeout": 0}, 400, "from 1 ms"),
    (TRUE | {"env": {"A": 1}}, 400, '"env.A" must be text'),
    (TRUE | {"allow": "a.test"}, 400, '"allow"'),
    (TRUE | {"resolve": {"a.test": "127.0.0.1"}}, 403, "only the operator"),
    (TRUE | {"secrets": [{"name": "A", "host": "a.test", "file": "/a"}]}, 403, "POST /secrets"),
    (TRUE | {"secrets": [{"name": "PATH", "host": "a.test"}]}, 400, "no stored secret PATH"),
    (TRUE | {"stdin_base64": "YQ"}, 400, "padded"),
    (TRUE | {"stdin": "", "stdin_base64": ""}, 400, "only one"),
    (TRUE | {"files": {"a": "b"}}, 400, "must be a list, like"),
    (TRUE | {"files": [FILE | {"path": "../a"}]}, 400, "'../a' will not do"),
    (TRUE | {"files": [FILE | {"content": [0, 0]}]}, 400, 'files[0]: "content" must be text'),
    (TRUE | {"files": [FILE, FILE]}, 400, "'a' twice"),
    (TRUE | {"files": [FILE | {"path": p} for p in ("a/b", "a.b", "a")]}, 400, "as a folder"),
    (TRUE | {"files": [FILE | {"content": "x" * 2**21}], "disk": "1M"}, 400, "do not fit"),
    (TRUE | {"files": [FILE], "private": ["b"]}, 400, "'b' is no file"),
    (b'{"stdin": "\xe9"}', 400, "send bytes as base64"),
    (b'{"stdin": "abc', 400, "premature end"),
    (json.dumps(TRUE).encode("utf-16"), 400, "UTF-16"),
    ('{"args": [' + "0," * 300_001, 413, "values"),
]


def test_each_refusal_names_its_cause(serve, container):
    service = serve(container, "--max-memory=2G")
    for body, status, words in REFUSALS:
        got, answer = service.request("POST", RUN, body)
        assert (got, words in answer.get("message", "")) == (status, True), (words, answer)
    assert service.request("POST", RUN, b"", Content_Length=str(2**30 + 1))[0] == 413
    permitted = TRUE | {"memory": "2G", "isolation": "container", "files": [FILE], "private": ["a"]}
    assert run(service, permitted)["labels"] == ["untrusted", "private"]
    assert run(service, shell("id -un; touch a", writable=True, out=False))["artifacts"] == []


def test_a_run_counts_against_the_quota_and_ends_with_its_client(plain):
    key = {"X-API-Key": plain.output("key", "create", "--max-sandboxes=1", "runner")}
    with under_way(plain, SLEEP, **key):
        for path, body in (RUN, TRUE), ("/sandboxes", {}):
            status, answer = plain.request("POST", path, body, X_API_Key=key["X-API-Key"])
            assert (status, "quota is 1" in answer["message"]) == (429, True)
    wait_until(lambda: plain.cloche.status()["sandboxes"] == 0, "the run to end")
    wait_until(
        lambda: plain.request("POST", RUN, TRUE, X_API_Key=key["X-API-Key"])[0] == 200, "room"
    )
    for _ in range(3):  # the place is free by the time of the answer
        run(plain, TRUE, X_API_Key=key["X-API-Key"])
    approver = plain.output("key", "create", "--approver", "runner")
    assert plain.request("POST", RUN, TRUE, X_API_Key=approver)[0] == 403
    plain.output("key", "rm", "runner")


def test_a_stopping_server_lets_a_short_run_finish_and_says_why_it_ends_a_long_one(plain):
    with under_way(plain, SLEEP) as long, ThreadPoolExecutor() as pool:
        short = pool.submit(run, plain, shell("sleep 1; echo done"))
        wait_until(lambda: plain.cloche.status()["sandboxes"] == 2, "the second run")
        plain.stop()
        assert short.result()["stdout"] == "done\n"
        response = long.getresponse()
        assert (response.status, response.headers["Should-Retry"]) == (500, "false")
        assert "the server is stopping" in json.load(response)["message"]


def test_the_network_and_stored_secrets_are_those_of_a_key(serve, container, world):
    ceiling = policy_file(allow=["api.test", "files.test"])
    service = serve(world.host(container), ceiling, "--allow=files.test", inside=world.inside)
    script = (
        "for host in api other files; do curl -so /dev/null -w '%{http_code} ' $host.test; done"
    )
    assert run(service, shell(script, allow=["api.test", "other.test"]))["stdout"] == "200 403 403 "
    assert run(service, shell(script))["stdout"] == "403 403 403 "

    changes = [("POST", "/secrets/key", {"value": NEW}), ("DELETE", "/secrets/key", None)]

    def change_secret(handler):
        assert service.request(*changes.pop(0))[0] in (200, 204)
        handler.reply(b"")

    world.reset()
    world.routes["/"] = change_secret
    assert service.request("POST", "/secrets", {"name": "key", "value": OLD})[0] == 201
    call = "curl -so /dev/null -w '%{http_code} ' -H \"Authorization: $KEY\" https://api.test/; "
    secrets = [{"name": "KEY", "host": "api.test"}]
    answer = run(service, shell(3 * call + "echo $KEY", allow=["api.test"], secrets=secrets))
    assert [request.headers["Authorization"] for request in world.requests] == [OLD, NEW]
    assert re.fullmatch(r"200 200 [45]\d\d \S+\n", answer["stdout"])
    assert "canary" not in json.dumps(answer)


def test_an_unlisted_connection_waits_for_a_person(serve, container, world):
    service = serve(world.host(container), inside=world.inside)
    with under_way(
        service, shell("curl -s api.test", ask_unlisted=True, prompt="Get api.test")
    ) as link:
        (asked,) = wait_until(
            lambda: json.loads(service.output("approvals", "--json")), "a question"
        )
        assert (asked["action"]["foundIn"], asked["prompt"]) == (
            ["prompt", "command"],
            "Get api.test",
        )
        service.output("approve", asked["approvalID"])
        answer = json.load(link.getresponse())
    assert answer["stdout"] == "hello\n"
    learnt = service.request("GET", f"/cloche/v1/sandboxes/{answer['sandboxID']}/policy")[1]
    assert (
        run(service, json.loads(learnt["policy"]) | shell("curl -s api.test"))["stdout"]
        == "hello\n"
    )


def test_a_run_in_a_task_obeys_its_grant_and_is_in_its_receipt(plain):
    grant = {"allow": ["api.test"], "max_sandboxes": 1}
    task = plain.request("POST", "/cloche/v1/tasks", {"prompt": "copy", "grant": grant})[1][
        "taskID"
    ]
    body = shell("cp a b", task=task, files=[FILE | {"content": "text"}], receipt=True)
    other = plain.output("key", "create", "stranger")
    assert plain.request("POST", RUN, body, X_API_Key=other)[0] == 404
    assert plain.request("POST", RUN, body | {"allow": ["other.test"]})[0] == 403

    Path("receipt").write_text(json.dumps(run(plain, body)["receipt"]))
    assert plain.cloche.command("verify", "receipt").returncode == 0
    log = plain.request("GET", f"/cloche/v1/tasks/{task}/log")[1]
    events = [json.loads(line)["event"] for line in log.splitlines()]
    assert events == ["task", "sandbox", "input", "command", "result", "artifact", "lifecycle"]
    assert "max_sandboxes" in plain.request("POST", RUN, body)[1]["message"]
    assert b"--inputs" in plain.cloche.command("replay", "--offline", "receipt").stderr
    Path("inputs").mkdir()
    Path("inputs/a").write_text("text")
    assert plain.cloche.command("replay", "--offline", "--inputs=inputs", "receipt").returncode == 0
    plain.output("task", "rm", task)


def test_each_run_leaves_a_log_and_can_have_a_receipt(plain):
    more = {"files": [FILE], "env": {"TOKEN": OLD}}
    body = shell(f"cp a b; curl -s denied.test/$TOKEN; test {OLD}", **more)
    sandbox = run(plain, body)["sandboxID"]
    first, *rest = logged(plain.home, sandbox)
    assert (first["kind"], first["owner"]) == ("run", "default")
    events = "lifecycle input command network result artifact"
    assert [*dict.fromkeys(entry["event"] for entry in rest)] == events.split()
    assert causes_logged(plain.home, sandbox) == ["finished"]
    assert OLD not in json.dumps(rest)

    answer = run(plain, shell("cp a b", files=[FILE], receipt=True, prompt="copy it"))
    Path("receipt").write_text(json.dumps(answer["receipt"]))
    assert b"copy it" in b64decode(answer["receipt"]["payload"])
    Path("inputs").mkdir()
    Path("inputs/a").touch()
    for words in ["verify"], ["replay", "--inputs=inputs"]:
        done = plain.cloche.command(*words, "receipt")
        assert done.returncode == 0, done


def test_a_run_can_be_killed_by_its_id(plain):
    with under_way(plain, SLEEP) as connection:
        (listed,) = plain.request("GET", "/cloche/v1/sandboxes")[1]
        assert (listed["kind"], listed["state"]) == ("run", "running")
        sandbox = listed["sandboxID"]
        other = plain.output("key", "create", "stranger")
        assert plain.request("DELETE", f"/sandboxes/{sandbox}", X_API_Key=other)[0] == 404
        plain.output("rm", sandbox)
        response = connection.getresponse()
        assert (response.status, "was killed" in json.load(response)["message"]) == (409, True)
    ended = {item["sandboxID"]: item for item in json.loads(plain.output("ls", "--all", "--json"))}
    assert (ended[sandbox]["kind"], ended[sandbox]["cause"]) == ("run", "killed")
    assert "sleep 600" in plain.output("log", sandbox)


@contextmanager
def two_nodes(cloche):
    """Yields the gateway's site, and the operator's command on each node."""
    *ports, port = (free_port() for _ in range(3))
    with Store().running() as store, ExitStack() as stack:
        assert set_up(store).returncode == 0
        store.services = [{"Address": "127.0.0.1", "Port": each} for each in ports]
        nodes, image = [], layout("image", busybox("sh", "wc", "sleep"))
        for each in ports:
            node = replace(cloche, env={"CLOCHE_HOME": os.path.abspath(f"home-{each}")})
            bring(node, image)
            flags = NODE, "--isolation=container", "--pool=image=0", f"--listen=127.0.0.1:{each}"
            stack.enter_context(node.background("serve", *flags))
            wait_until(node.status, "the node")
            nodes.append(node)
        key = nodes[0].command("key", "create", "default").stdout.decode().strip()
        front = "--cluster=secrets/gateway/cluster.json", f"--nomad={store.url}"
        gateway = stack.enter_context(
            cloche.background("gateway", *front, f"--listen=127.0.0.1:{port}")
        )
        assert any(b"serving" in line for line in gateway.stderr)
        yield (
            Site(f"https://localhost:{port}", "secrets/authority.pem", headers={"X-API-Key": key}),
            nodes,
        )


def test_both_routes_work_through_a_gateway_with_long_bodies(own):
    count = {"command": ["sh", "-c", "wc -c"], "stdin": "x" * 3_000_000}
    long = count | {"template": "image"}
    with two_nodes(own) as (site, nodes):
        for node in nodes:  # a task is on one node
            task = node.command("task", "create", "--prompt=count").stdout.decode().strip()
            assert (
                site.request("POST", RUN, long | {"task": task, "stdin": ""}).json["exit_code"] == 0
            )
            assert site.request("POST", f"{RUN}?task={task}", long).json["stdout"] == "3000000\n"
        refusal = site.request("POST", RUN, long | {"files": 1})
        assert (refusal.status, '"files"' in refusal.json["message"]) == (400, True)

        sandbox = site.request("POST", "/sandboxes", {"templateID": "image"}).json["sandboxID"]
        answer = site.request("POST", f"/cloche/v1/sandboxes/{sandbox}/exec", count)
        assert answer.json["stdout"] == "3000000\n"
        assert site.status("DELETE", f"/sandboxes/{sandbox}") == 204
        assert [site.status("GET", path) for path in ("/openapi.json", "/nothing")] == [200, 404]
        assert site.request("GET", RUN).headers["Allow"] == "POST"

        def in_use():
            return sum(node.status()["sandboxes"] for node in nodes)

        wait_until(lambda: in_use() == 0, "the sandbox to go")
        trust = ssl.create_default_context(cafile=site.authority)
        host = site.origin.removeprefix("https://")
        with closing(http.client.HTTPSConnection(host, context=trust)) as connection:
            connection.request("POST", RUN, iter([json.dumps(long | SLEEP).encode()]), site.headers)
            wait_until(in_use, "the run, whose body came in chunks")
        wait_until(lambda: in_use() == 0, "the hang-up to end it")
