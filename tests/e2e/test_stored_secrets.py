"""Secrets in long-lived sandboxes: stored ones, the operator's, a grant's, and network rules."""

import json
import operator
import os
import pty
import shutil
import sqlite3
import subprocess
import sys
import termios
from base64 import b64decode
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from harness import PATIENCE, RELEASED, ROOT, policy_file, third_party
from images import fail
from released import upgrading
from service import Service, own_home
from store import NODE, Store, forget_secrets_key, set_up

FIRST, SECOND, THIRD = (f"canary-{os.urandom(12).hex()}" for _ in range(3))
API = ["--allow=api.test", "--secret=KEY@api.test"]
CURL = "curl -s -o /dev/null -w '%{http_code}'"


@pytest.fixture
def start(gvisor, serve, world, monkeypatch):
    """Starts a server on the mock network. At the end no file of its has a value in clear."""
    monkeypatch.delenv("KEY", raising=False)
    started = []

    def start(*flags):
        started.append(serve(world.host(gvisor), *flags, inside=world.inside))
        return started[-1]

    yield start
    for service in started:
        files = [service.log, *service.home.glob("state.db*"), *service.home.glob("tasks/*/*")]
        values = [value.encode() for value in (FIRST, SECOND, THIRD)]
        leaks = [path for path in files if any(map(path.read_bytes().__contains__, values))]
        for owner in "--owner=default", "--owner=team":
            for secret in json.loads(service.output("secret", "ls", "--json", owner)):
                service.output("secret", "rm", owner, secret["name"])
        assert leaks == []


@pytest.fixture
def host(start):
    return start()


def store(service, name, value, *flags):
    return service.output("secret", "set", name, *flags, input=value.encode())


def sent(service, world, sandbox, options='-H "Authorization: $KEY"', header="Authorization"):
    """What the server got in that header, or else the status with which the proxy refused."""
    world.requests.clear()
    status = service.output("exec", sandbox, "bash", "-c", f"{CURL} {options} https://api.test")
    return world.requests[0].headers[header] if world.requests else int(status)


def passed_on(service, world, sandbox, value):
    """The same where the proxy leaves TLS alone, so that the guest meets the mocks' authority."""
    return sent(service, world, sandbox, f'-k -H "Authorization: {value}"')


def is_refused(result):
    return isinstance(result, int) and result >= 400


def placeholder(service, sandbox):
    return service.output("exec", sandbox, "bash", "-c", "echo $KEY")


def rules(headers, to="api.test"):
    return {"allowOut": ["api.test"], "rules": {to: [{"transform": {"headers": headers}}]}}


def create(service, key=None, **body):
    status, answer = service.request(
        "POST", "/sandboxes", body, X_API_Key=key or service.env["E2B_API_KEY"]
    )
    assert status == 201, answer
    return answer["sandboxID"]


@contextmanager
def running(service):
    service.start()
    try:
        yield
    finally:
        service.stop()


def seals(service):
    with closing(sqlite3.connect(f"file:{service.home}/state.db?mode=ro", uri=True)) as db:
        return [
            json.loads(doc)["seal"].encode() for (doc,) in db.execute("SELECT doc FROM secrets")
        ]


@pytest.mark.parametrize("sdk", ["python", "javascript"])
def test_sdk_rotates_and_revokes_under_a_running_sandbox(host, world, sdk):
    program = [sys.executable, ROOT / "tests/sdk/use_secrets.py"]
    if sdk == "javascript":
        program = [third_party("node"), shutil.copy(ROOT / "tests/sdk/secrets.mjs", ".")]
        Path("node_modules").symlink_to(program[0].parents[1] / "sdk/node_modules")
    done = subprocess.run(
        [*world.prefix(), *program, FIRST, SECOND], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stdout) == (0, "all passed\n"), done.stderr
    assert [(r.headers["Authorization"], r.headers["X-Api-Key"]) for r in world.requests] == [
        (f"Bearer {FIRST}", None),
        (f"Bearer {SECOND}", None),
        (None, f"Bearer {SECOND}"),
        (None, None),
    ]


def test_secrets_are_their_owners_alone_and_bad_ones_are_refused(host):
    team = {"X_API_Key": host.output("key", "create", "team")}
    made = host.request("POST", "/secrets", {"name": "n" * 128, "value": FIRST})[1]
    path = f"/secrets/{made['secretID']}"
    assert host.request("GET", f"/secrets/{'N' * 128}") == (200, made)
    assert host.request("GET", "/secrets", **team) == (200, [])
    for method, body in ("GET", None), ("POST", {"value": SECOND}), ("DELETE", None):
        assert host.request(method, path, body, **team)[0] == 404
    assert host.request("GET", "/secrets?owner=default", **team)[0] == 403
    network = rules({"X-Api-Key": made["placeholder"]})
    status, answer = host.request("POST", "/sandboxes", {"network": network}, **team)
    assert (status, "there is no secret 'nnn" in answer["message"]) == (400, True)

    for body, complaint in (
        ({"name": "a", "value": "short"}, "12"),
        ({"name": "a", "value": FIRST * 600}, "bytes"),
        ({"name": "a", "value": f"{FIRST}\n{SECOND}"}, "line break"),
        ({"name": "a"}, '"value"'),
        ({"name": "n" * 129, "value": FIRST}, "name"),
        ({"name": "../a", "value": FIRST}, "name"),
        ({"name": "sec_a", "value": FIRST}, "sec_"),
        ({"name": "a", "value": FIRST, "metadata": {"k": 1}}, "metadata.k"),
        ('{"name": "a", "value": "canary-\\x"}', "JSON"),
    ):
        status, answer = host.request("POST", "/secrets", body)
        assert (status, complaint in answer["message"]) == (400, True), answer
        assert "canary" not in answer["message"]
    assert host.request("GET", "/secrets") == (200, [made])


def test_replaced_and_deleted_seals_leave_the_database(host):
    def is_in_files(seal):
        return any(seal[-40:] in path.read_bytes() for path in host.home.glob("state.db*"))

    store(host, "key", FIRST)
    (first,) = seals(host)
    assert is_in_files(first)
    store(host, "key", SECOND)
    (second,) = seals(host)
    assert (is_in_files(first), is_in_files(second)) == (False, True)
    host.output("secret", "rm", "key")
    assert not is_in_files(second)


def test_command_takes_a_value_as_people_give_it(host, world):
    assert "cloche secret set KEY" in fail(host.cloche, "create", *API)
    assert json.loads(store(host, "KEY", FIRST, "--json"))["currentVersion"] == 1
    sandbox = host.output("create", *API)
    for value, saved in (
        (FIRST, f"{FIRST}\n".encode()),
        (SECOND, f"{SECOND}\r\n".encode("utf-8-sig")),
        (THIRD, f"{THIRD}\r\n".encode("utf-16")),
    ):
        host.output("secret", "set", "key", input=saved)
        assert sent(host, world, sandbox) == value

    ours, theirs = pty.openpty()
    with host.cloche.background("secret", "set", "key", stdin=theirs) as typing:
        assert typing.stderr.read(7) == b"Value: "
        os.write(ours, f"{FIRST}\n".encode())
        assert typing.wait(PATIENCE) == 0
    assert os.read(ours, 100) == b"\r\n"
    assert termios.tcgetattr(theirs)[3] & termios.ECHO
    os.close(ours)
    os.close(theirs)
    assert sent(host, world, sandbox) == FIRST

    assert host.output("secret", "ls").splitlines()[1].split()[:2] == ["key", "5"]
    assert "standard input" in fail(host.cloche, "secret", "set", "key", SECOND)
    assert "canary" not in fail(host.cloche, "secret", "set", f"key={SECOND}")
    assert "empty" in fail(host.cloche, "secret", "set", "key")
    host.output("secret", "rm", "KEY")
    assert is_refused(sent(host, world, sandbox))
    assert "not found" in fail(host.cloche, "secret", "rm", "key")
    store(host, "key", SECOND)
    assert sent(host, world, sandbox) == SECOND


def test_operators_secret_lasts_and_a_snapshot_does_not_pass_it_on(host, world):
    sandbox = host.output("create", *API, env={"KEY": FIRST})
    own = placeholder(host, sandbox)
    assert sent(host, world, sandbox) == FIRST != own
    assert host.request("PUT", f"/sandboxes/{sandbox}/network", rules({"X-A": "b"}))[0] == 204
    assert sent(host, world, sandbox) == FIRST
    host.stop()
    host.start()
    assert sent(host, world, sandbox) == FIRST
    host.output("pause", sandbox)
    host.output("resume", sandbox)
    for holder in sandbox, host.output("fork", sandbox):
        assert (placeholder(host, holder), sent(host, world, holder)) == (own, FIRST)
        assert world.requests[0].headers["X-A"] == "b"

    snapshot = host.output("snapshot", sandbox)
    stolen = f"-H 'Authorization: {own}'"
    assert passed_on(host, world, host.output("create", "--allow=api.test", snapshot), own) == own
    other = host.output("create", *API, snapshot, env={"KEY": SECOND})
    assert sent(host, world, other) == SECOND
    assert is_refused(sent(host, world, other, stolen))
    assert "is a secret" in fail(host.cloche, "create", *API, "--env=KEY=a", env={"KEY": FIRST})


def test_paused_sandbox_wakes_to_the_latest_value(host, world):
    store(host, "key", FIRST)
    sandbox = host.output("create", *API)
    host.output("pause", sandbox)
    store(host, "key", SECOND)
    host.output("resume", sandbox)
    assert sent(host, world, sandbox) == SECOND
    host.stop()
    host.start()
    store(host, "key", THIRD)
    assert sent(host, world, sandbox) == THIRD


def test_servers_secrets_are_defaults(start, world, monkeypatch):
    monkeypatch.setenv("KEY", FIRST)
    ceiling = policy_file(allow=["api.test"], secrets=[{"name": "KEY", "host": "api.test"}])
    host = start(ceiling, "--allow=api.test", "--secret-owner=default")
    usual = create(host)
    assert sent(host, world, usual) == FIRST
    assert passed_on(host, world, create(host, envVars={"KEY": "my own"}), "$KEY") == "my own"
    own = host.output("create", "--secret=KEY@api.test", env={"KEY": SECOND})
    assert sent(host, world, own) == SECOND
    assert placeholder(host, create(host, host.output("key", "create", "team"))) == ""
    task = host.output("task", "create", "--prompt=p", "--allow=api.test")
    assert placeholder(host, create(host, metadata={"cloche_task": task})) == ""

    host.stop()
    monkeypatch.setenv("KEY", THIRD)
    host.flags = API
    host.start()
    assert (sent(host, world, usual), sent(host, world, own)) == (THIRD, SECOND)
    withdrawn = placeholder(host, usual)
    host.stop()
    host.flags = ["--allow=api.test"]
    host.start()
    assert passed_on(host, world, usual, withdrawn) == withdrawn


def test_literal_and_randomized_rules(host, world):
    body = {"name": "r", "value": SECOND, "randomizedPlaceholder": True}
    random = host.request("POST", "/secrets", body)[1]["placeholder"]
    headers = {"Authorization": f"Bearer {FIRST}", "X-Api-Key": random}
    sandbox = create(host, network=rules(headers), envVars={"KEY": random})
    assert sent(host, world, sandbox, "-H 'Authorization: dummy'") == f"Bearer {FIRST}"
    assert world.requests[0].headers["X-Api-Key"] is None
    assert sent(host, world, sandbox, '-H "X-Api-Key: $KEY"', "X-Api-Key") == SECOND
    shown = host.request("GET", f"/sandboxes/{sandbox}")[1]["network"]
    assert shown == rules({"Authorization": "${cloche.hidden}"})

    for network, complaint in (
        (shown, "give its value"),
        (rules({"X-A": "${e2b.secrets.r}"}), "only through its placeholder"),
        (rules({"X-A": "${e2b.secrets.typo}"}), "there is no secret 'typo'"),
        (rules({"X-A": "a\r\nHost: b"}), "line break"),
        (rules({"Host": "other.test"}), "cannot set Host"),
        (rules({"X-A": 1}), "must be text"),
        (rules({"X-A": "b"}, to="*"), "one host"),
        (rules({f"X-{n}": "b" for n in range(257)}), "at most 256"),
        (rules({f"X-{n}": "b" * 16000 for n in range(9)}), "96 KiB"),
        ({"rules": {"api.test": {}}}, "list of rules"),
    ):
        status, answer = host.request("PUT", f"/sandboxes/{sandbox}/network", network)
        assert (status, complaint in answer["message"]) == (400, True), answer
    assert sent(host, world, sandbox, "") == f"Bearer {FIRST}"

    closed = rules(headers) | {"allowOut": ["other.test"]}
    assert host.request("PUT", f"/sandboxes/{sandbox}/network", closed)[0] == 204
    world.requests.clear()
    host.cloche.command("exec", sandbox, "curl", "https://api.test")
    assert world.requests == []


def test_task_has_the_secrets_of_its_grant_and_no_others(host, world):
    store(host, "granted", FIRST)
    store(host, "other", SECOND)
    secrets = [{"name": "KEY", "host": "api.test", "stored": "granted"}]

    def task(*flags, **keys):
        return host.output("task", "create", "--prompt=p", policy_file(**keys), *flags)

    parent = task(allow=["api.test", "other.test"], secrets=secrets)
    sandbox = create(host, metadata={"cloche_task": parent})
    assert sent(host, world, sandbox) == sent(host, world, host.output("fork", sandbox)) == FIRST
    for network, expected in (
        (rules({"X-A": "${e2b.secrets.other}"}), 403),
        (rules({"X-A": "${e2b.secrets.granted}"}, to="other.test"), 403),
        (rules({"X-A": "${e2b.secrets.granted}", "X-Api-Key": THIRD}), 204),
    ):
        assert host.request("PUT", f"/sandboxes/{sandbox}/network", network)[0] == expected
    assert (sent(host, world, sandbox), world.requests[0].headers["X-A"]) == (FIRST, FIRST)
    status, receipt = host.request("GET", f"/cloche/v1/tasks/{parent}/receipt")
    assert (status, b"canary" in b64decode(receipt["payload"])) == (200, False)

    child = task(f"--parent={parent}", secrets=[])
    own = placeholder(host, sandbox)
    copy = host.output("create", f"--task={child}", host.output("snapshot", sandbox))
    assert passed_on(host, world, copy, own) == own

    from_caller = task(*API)
    joined = host.output("create", f"--task={from_caller}", env={"KEY": THIRD})
    assert sent(host, world, joined) == THIRD
    status, answer = host.request("POST", "/sandboxes", {"metadata": {"cloche_task": from_caller}})
    assert (status, "no variable KEY" in answer["message"]) == (400, True)


def test_pause_does_not_renew_max_transfer(host, world):
    (world.www / "part").write_bytes(bytes(600_000))
    sandbox = host.output("create", "--allow=api.test", "--max-transfer=1M")
    fetch = ["exec", sandbox, "curl", "-sf", "-o/dev/null", "http://api.test/www/part"]
    host.output(*fetch)
    host.output("pause", sandbox)
    host.output("resume", sandbox)
    host.output("exec", sandbox, "curl", "-sf", "http://api.test")
    assert host.cloche.command(*fetch).returncode != 0


def test_first_releases_database_and_sandbox(gvisor, monkeypatch):
    with own_home(RELEASED / "home") as home, upgrading(gvisor, home, monkeypatch) as upgrade:
        service, to_today = upgrade
        sandbox = service.output("create")
        to_today()
        store(service, "key", FIRST)
        assert len(seals(service)) == 1
        path = f"/sandboxes/{sandbox}/network"
        status, answer = service.request("PUT", path, rules({"X-A": "${e2b.secrets.key}"}))
        assert (status, "earlier release" in answer["message"]) == (400, True)
        assert service.request("PUT", path, {"allowOut": ["api.test"]})[0] == 204
        snapshot = service.output("snapshot", sandbox)
        assert "earlier release" in fail(service.cloche, "create", *API, snapshot)
        files = service.output("snapshot", "--files-only", sandbox)
        assert placeholder(service, service.output("create", *API, files)) != ""

        service.output("pause", sandbox)
        assert service.request("PUT", path, rules({"X-A": "b"}))[0] in (400, 409)
        service.stop()
        service.flags = API
        service.start()
        service.output("resume", sandbox)
        assert service.request("PUT", path, {"allowOut": ["api.test"]})[0] == 204
        assert placeholder(service, sandbox) == "" != placeholder(service, create(service))


def test_node_without_the_clusters_key_is_told_the_fix(gvisor, monkeypatch):
    with Store().running() as bucket, own_home() as home:
        node = Service(gvisor, home, monkeypatch, [NODE], operator.call)
        set_up(bucket)
        key = Path("secrets/node/secrets.key")
        forget_secrets_key()
        first_key = key.read_bytes()

        def refusal():
            return fail(node.cloche, "secret", "set", "key", input=FIRST.encode())

        with running(node):
            node.output("rm", node.output("create"))
            assert "set-up again" in refusal()
            assert "set-up again" in fail(node.cloche, "create", *API, env={"KEY": FIRST})
        set_up(bucket)
        assert key.read_bytes() == first_key
        with running(node):
            store(node, "key", FIRST)
        key.write_text(os.urandom(32).hex())
        with running(node):
            assert "is not the cluster's" in refusal()
        key.write_bytes(b"\xef\xbb\xbf" + first_key.upper().replace(b"\n", b"\r\n"))
        with running(node):
            assert json.loads(store(node, "key", SECOND, "--json"))["currentVersion"] == 2
        assert not any(b"canary-" in body for body in bucket.objects.values())
