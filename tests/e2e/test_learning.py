"""--ask-unlisted, and learning a policy from what a job did."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from far import user_behind_gateway
from harness import output_of, policy_file, signed, wait_until
from test_mcp import BASE, connect, in_a_loop
from world import PRIVATE, PUBLIC, PUBLIC_2

STATUS = "curl -s -o /dev/null -w '%{http_code} '"


@pytest.fixture
def host(container, world):
    """Such runs keep their tasks."""
    host = world.host(container)

    def tasks():
        return {task["taskID"] for task in json.loads(host.command("task", "ls", "--json").stdout)}

    before = tasks()
    yield host
    for task in tasks() - before:
        host.command("task", "rm", task)


def waiting(cloche):
    items = json.loads(cloche.command("approvals", "--json").stdout)
    return {item["action"]["target"]: item for item in items}


def question(cloche, target):
    return wait_until(lambda: waiting(cloche).get(target), f"a question about {target}")


def answer(cloche, target, *words):
    item = question(cloche, target)
    done = cloche.command(*words, item["approvalID"])
    assert done.returncode == 0, done.stderr
    return item


def learn(cloche, *words):
    """Writes learnt.json, and returns what was said."""
    done = cloche.command("policy", "learn", *words)
    assert done.returncode == 0, done.stderr
    Path("learnt.json").write_bytes(done.stdout)
    return done.stderr.decode()


def test_an_unknown_job_is_watched_and_then_runs_unattended(host, world):
    urls = "http://api.test/v1/items http://api.test/v1/items http://other.test/leak"
    job = f"for url in {urls} http://other.test; do {STATUS} $url; done; "
    job += f"{STATUS} -k https://files.test/a"
    flags = ["--ask-unlisted", "--receipt=receipt", "--prompt=Read api.test"]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(host.sh, job, *flags)
        first = question(host, "api.test:80")
        assert (world.queries, world.connections) == ([], [])
        assert b"connection to api.test:80" in host.command("approvals").stdout
        answer(host, "api.test:80", "approve", "--scope=sandbox")
        second = answer(host, "other.test:80", "deny")
        answer(host, "files.test:443", "approve")
        assert output_of(running.result()) == "200 200 403 403 200 "
    assert (first["action"]["labels"], second["action"]["labels"]) == (["trusted"], ["untrusted"])
    assert first["action"]["foundIn"] == ["prompt", "command"]
    assert second["action"]["command"] == f"bash -c {job}"
    assert [entry["event"] for entry in signed("receipt")["approvals"]].count("ask") == 3

    said = learn(host, "receipt")
    assert "not proposed: other.test:80: a person denied it" in said
    assert "marked: files.test:443" in said and "marked: api.test" not in said
    assert learn(host, first["taskID"]) == said
    assert json.loads(Path("learnt.json").read_text())["allow"] == [
        {
            "host": "api.test",
            "ports": [80],
            "methods": ["GET"],
            "paths": ["/v1/items"],
            "exact": True,
        },
        {"host": "files.test", "ports": [443], "after_untrusted": True},
    ]
    near = ["api.test/v1/items/1", "-X POST api.test/v1/items", "api.test:8080/v1/items"]
    job += "".join(f"; {STATUS} {words}" for words in near)
    assert output_of(host.sh(job, "--policy=learnt.json")) == "200 200 403 403 200 403 403 403 "
    assert "other.test" not in {name for name, _ in world.queries}
    assert PUBLIC_2 not in {address for address, _ in world.connections}


def test_many_connections_are_one_question_and_the_clock_waits(cloche, host, world):
    host = world.host(cloche)
    impatient = f"{STATUS} --connect-timeout {3 * host.slowdown}"
    job = f"seq 20 | xargs -P20 -I@ {impatient} api.test/@; {STATUS} api.test"
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(host.sh, job, "--ask-unlisted", f"--timeout={8 * host.slowdown}s")
        first = question(host, "api.test:80")
        time.sleep(8.5 * host.slowdown)
        answer(host, "api.test:80", "approve")
        assert answer(host, "api.test:80", "deny")["approvalID"] != first["approvalID"]
        assert output_of(running.result()) == "200 " * 20 + "403 "


def test_private_addresses_and_seals_stay_closed(host, world):
    world.zone["inner.test"] = [PRIVATE]
    job = f"{STATUS} {PRIVATE}; {STATUS} inner.test; {STATUS} {PUBLIC}"
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(host.sh, job, "--ask-unlisted")
        task = answer(host, "inner.test:80", "approve")["taskID"]
        answer(host, f"{PUBLIC}:80", "approve")
        assert output_of(running.result()) == "403 403 200 "
    assert world.connections == [(PUBLIC, 80)]
    assert "not proposed: inner.test:80: it resolves to" in learn(host, task)
    assert [rule["host"] for rule in json.loads(Path("learnt.json").read_text())["allow"]] == [
        PUBLIC
    ]

    for name in "page", "payroll":
        Path(name).write_text(name)
    sealed = host.sh(f"{STATUS} api.test", "--ask-unlisted", "--in=page", "--private=payroll")
    assert (sealed["stdout"], sealed["denied"][0]["flag"]) == ("403 ", "--cleared-host api.test:80")


def test_another_protocol_gets_its_greeting_or_a_reset(host):
    allowed, denied, unheard = (PUBLIC, 7000), (PUBLIC_2, 7000), (PUBLIC, 7001)
    job = f"""
import socket
for target in {allowed}, {denied}, {unheard}:
    try:
        print(socket.create_connection(target).recv(7).decode())
    except (ConnectionResetError, ConnectionRefusedError):
        print("failed")
"""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(host.python, job, "--ask-unlisted")
        for (address, port), word in (allowed, "approve"), (denied, "deny"), (unheard, "approve"):
            question(host, f"{address}:{port}")
            time.sleep(0.3)  # until the connection has been accepted inside the sandbox
            answer(host, f"{address}:{port}", word)
        assert output_of(running.result()).split() == ["welcome", "failed", "failed"]


def test_a_flood_hides_no_honest_question(host):
    job = """
import socket, urllib.request
held = [socket.socket() for _ in range(150)]
for number, sock in enumerate(held):
    sock.setblocking(False)
    sock.connect_ex((f"n{number}.flood.test", 443))
print(urllib.request.urlopen("http://api.test").status)
"""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(host.python, job, "--ask-unlisted")
        question(host, "api.test:80")
        assert 8 < len(waiting(host)) <= 13
        answer(host, "api.test:80", "approve")
        assert output_of(running.result()) == "200\n"
    wait_until(lambda: not waiting(host), "the ended run's questions to go")


def test_a_run_says_what_it_waits_for_and_stays_within_its_grant(host, world):
    task = host.command("task", "create", "--prompt=p", "--allow=*.test:80").stdout.decode().strip()
    assert (
        b"not within the task's grant" in host.run("--task", task, "--ask-unlisted", "true").stderr
    )
    assert b"no file, sandbox or task" in host.command("policy", "learn", f"{task}.7").stderr
    job = f"{STATUS} api.test:8080; {STATUS} api.test"
    with host.start(
        "--task", task, policy_file(allow=[], ask_unlisted=True), "sh", "-c", job
    ) as run:
        assert f"cloche policy learn {task}".encode() in run.stderr.readline()
        assert b"a connection to api.test:80 waits" in run.stderr.readline()
        answer(host, "api.test:80", "approve")
        assert run.stdout.read() == b"403 200 "


@in_a_loop
async def test_an_mcp_sandbox_asks_and_is_learnt_from(host):
    with ThreadPoolExecutor(1) as pool:
        async with connect(host, BASE, "--ask-unlisted") as tools:
            approving = pool.submit(answer, host, "api.test:80", "approve")
            assert await tools.sh("curl -s api.test/a") == "hello\n"
    assert "marked: api.test:80" in learn(host, approving.result()["sandboxID"])
    async with connect(host, BASE, "--policy=learnt.json") as tools:
        assert (await tools.sh(f"{STATUS} api.test/a; {STATUS} api.test/b")).startswith("200 403 ")


def test_nobody_answers(host):
    flags = ["--ask-unlisted", "--approval-timeout=300ms", "--receipt=receipt"]
    result = host.sh(f"{STATUS} api.test", *flags)
    assert (result["stdout"], result["denied"][0]["reason"]) == (
        "403 ",
        "nobody approved it in time",
    )
    assert "tried: api.test:80" in learn(host, "receipt")
    Path("receipt").write_text(Path("receipt").read_text().replace("ey", "ez", 1))
    for name, complaint in ("receipt", b"receipt: "), ("0" * 16, b"no file, sandbox or task"):
        done = host.command("policy", "learn", name)
        assert (done.returncode, done.stdout, complaint in done.stderr) == (125, b"", True)


def fetching(service, sandbox, url, seconds=60):
    script = f"{STATUS} -m {seconds} {url}; true"
    return service.output("exec", sandbox, "--", "sh", "-c", script)


def gives_up(service, sandbox, url):
    """Leaves the question behind."""
    assert fetching(service, sandbox, url, 1) == "000"


def test_an_answer_lasts_for_the_sandboxs_life(gvisor, serve, world):
    service = serve(world.host(gvisor), inside=world.inside)
    sandbox = service.output("create", "--ask-unlisted")
    gives_up(service, sandbox, "api.test/a")
    gives_up(service, sandbox, "other.test")
    assert service.request("GET", "/cloche/v1/approvals")[0] == 403
    stranger = service.output("key", "create", "--approver", "stranger")
    approver = service.output("key", "create", "--approver", "default")
    assert service.request("GET", "/cloche/v1/approvals", X_API_Key=stranger) == (200, [])
    first, second = service.request("GET", "/cloche/v1/approvals", X_API_Key=approver)[1]
    assert (first["sandboxID"], first["taskID"], first["owner"]) == (sandbox, None, "default")
    route = f"/cloche/v1/approvals/{first['approvalID']}/approve"
    assert [
        service.request("POST", route, {"scope": scope}, X_API_Key=key)[0]
        for scope, key in (("sandbox", stranger), ("ever", approver), ("sandbox", approver))
    ] == [404, 400, 200]
    service.output("deny", second["approvalID"])

    service.output("pause", sandbox)
    service.stop()
    service.start()
    service.output("resume", sandbox)
    assert [
        fetching(service, sandbox, url) for url in ("api.test/a", "other.test", "api.test/b")
    ] == ["200", "403", "200"]
    assert waiting(service.cloche) == {}
    fork = service.output("fork", sandbox)
    gives_up(service, fork, "api.test")
    assert question(service.cloche, "api.test:80")["sandboxID"] == fork
    service.output("deny", first["approvalID"])
    assert fetching(service, sandbox, "api.test/a") == "403"
    assert [path for _, _, path in world.seen()] == ["/a", "/b"]

    service.output("rm", fork)
    assert waiting(service.cloche) == {}
    route = f"/cloche/v1/sandboxes/{fork}/policy"
    assert service.request("GET", route, X_API_Key=stranger)[0] == 404
    learnt = service.request("GET", route, X_API_Key=approver)[1]
    assert [(found["target"], found["status"]) for found in learnt["findings"]] == [
        ("api.test:80", "tried")
    ]
    learn(service.cloche, fork)
    assert Path("learnt.json").read_text() == learnt["policy"]


def test_the_servers_option_asks_within_the_ceiling(container, serve, world):
    ceiling = policy_file(allow=["api.test", "files.test"])
    service = serve(world.host(container), "--ask-unlisted", ceiling, inside=world.inside)

    def create(**body):
        return service.request("POST", "/sandboxes", {"templateID": "base", **body})[1]["sandboxID"]

    for closed in {"allow_internet_access": False}, {"metadata": {"cloche_ask_unlisted": "false"}}:
        assert fetching(service, create(**closed), "api.test") == "403"
    sandbox = create(network={"allowOut": ["files.test"]})
    assert (
        fetching(service, sandbox, "files.test/f"),
        fetching(service, sandbox, "other.test"),
    ) == ("200", "403")
    assert waiting(service.cloche) == {}
    gives_up(service, sandbox, "api.test")
    answer(service.cloche, "api.test:80", "approve")
    assert fetching(service, sandbox, "api.test") == "200"

    learn(service.cloche, sandbox)
    unattended = service.output("create", "--policy=learnt.json")
    assert [fetching(service, unattended, url) for url in ("api.test", "api.test/x")] == [
        "200",
        "403",
    ]
    service.stop()
    service.flags = ["--policy=learnt.json", "--allow=*"]
    service.start()
    beneath = create()
    assert [fetching(service, beneath, url) for url in ("api.test", "api.test/x")] == ["200", "403"]


def test_an_approver_decides_through_a_gateway(container):
    """The name is denied, so nothing is looked up."""
    with user_behind_gateway(container) as (user, operator):
        key = operator.command("key", "create", "--approver", "team").stdout.decode().strip()
        approver = user.given(CLOCHE_KEY=key)
        sandbox = user.output("create", "--ask-unlisted")
        try:
            fetch = "exec", sandbox, "--", "sh", "-c", f"{STATUS} -m 1 api.test; true"
            assert user.output(*fetch) == "000"
            item = question(approver, "api.test:80")
            assert "an agent's key cannot" in user.refusal("approve", item["approvalID"])
            assert "digest" in approver.refusal("approve", "--digest=00", item["approvalID"])
            assert "denied" in approver.output("deny", item["approvalID"])
            assert user.output(*fetch) == "403"
        finally:
            user.output("rm", sandbox)
        assert "not proposed: api.test:80: a person denied it" in learn(approver, sandbox)
