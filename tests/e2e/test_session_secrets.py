"""What the proxy and the guest do with secrets in MCP, in builds, and under header rules."""

import json
import os
import select
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from harness import PATIENCE, children_of, policy_file
from images import bring, busybox, entry, layout, root_of, succeed
from test_mcp import BASE, connect, in_a_loop
from test_stored_secrets import API, FIRST, SECOND, THIRD, create, placeholder, rules, sent, store

ASK = 'curl -sSf -H "Authorization: $KEY" https://api.test'


@pytest.fixture
def host(cloche, serve, world, monkeypatch):
    monkeypatch.delenv("KEY", raising=False)
    service = serve(world.host(cloche), inside=world.inside)
    yield service
    for secret in json.loads(service.output("secret", "ls", "--json")):
        service.output("secret", "rm", secret["name"])


def with_key(cloche, world):
    host = world.host(cloche)
    return replace(host, env={**host.env, "KEY": FIRST})


def helper(service, program):
    """The one process of that name among the server's descendants."""
    family = [service.process.pid]
    for pid in family:
        family += children_of(pid)
    (found,) = [child for pid in family for child in children_of(pid, program)]
    return found


def authorizations(world):
    return [request.headers["Authorization"] for request in world.requests]


@pytest.mark.tiers("container", "gvisor")
@in_a_loop
async def test_mcp_keeps_its_secret_and_its_count_through_a_rollback(cloche, world):
    (world.www / "part").write_bytes(bytes(600_000))
    flags = [BASE, *API, "--max-transfer=1M", "--receipt=receipt"]
    async with connect(with_key(cloche, world), *flags) as tools:
        own = await tools.sh(f"{ASK}/www/part -o /dev/null; echo $KEY | tee kept")
        assert own.startswith("cloche-placeholder-")
        await tools.text("snapshot", name="one")
        await tools.text("rollback", name="one")
        assert await tools.sh(f"echo $KEY; KEY=$(cat kept); {ASK}") == f"{own}hello\n"
        await tools.sh(f"{ASK}/www/part -o /dev/null", fails=True)
    assert authorizations(world) == [FIRST] * 3


@in_a_loop
async def test_mcp_has_a_policys_secrets_and_a_grants(cloche, world):
    host = with_key(cloche, world)
    Path("token").write_text(SECOND)
    secrets = [{"name": "KEY", "host": "api.test", "file": "token"}]
    task = host.command("task", "create", "--prompt=p", *API).stdout.decode().strip()
    source = """import os, urllib.request as u
u.urlopen(u.Request("https://api.test", headers={"Authorization": os.environ["KEY"]})).status"""
    async with connect(host, policy_file(allow=["api.test"], secrets=secrets)) as tools:
        assert await tools.py(source) == "200"
        stranger = (await tools.sh("echo $KEY")).strip()
    async with connect(host, BASE, f"--task={task}") as tools:
        assert await tools.sh(ASK) == "hello\n"
        assert "403" in await tools.sh(f"KEY={stranger}; {ASK}", fails=True)
    assert authorizations(world) == [SECOND, FIRST]

    done = host.command("mcp", "--secret=NOT_SET@api.test", input=b"")
    assert (done.returncode, b"$NOT_SET is not set" in done.stderr) == (125, True)


def test_build_has_a_secret_and_keeps_no_trace_of_it(cloche, at_home, world):
    host = with_key(at_home(cloche), world)
    bundle = entry("etc/ssl/certs/ca-certificates.crt", b"the image's own\n")
    bring(host, layout("tiny", [*busybox(), bundle], Env=["PATH=/bin"]))
    ask = 'wget -qO- --header "Authorization: $KEY" http://api.test >> /notes'
    Path("Dockerfile").write_text(
        f"FROM tiny\nRUN {ask}; (echo key=$KEY; busybox grep -c BEGIN $PIP_CERT) >> /notes\n"
        f"RUN {ask}; echo added >> $SSL_CERT_FILE\n"
    )
    words = ["template", "build", "--file=Dockerfile", f"--isolation={cloche.isolation}"]
    words += ["--allow=api.test", "--secret=KEY@http://api.test", "app"]
    assert "left the placeholder of KEY" in succeed(host, *words)
    succeed(host, *words, env={"KEY": SECOND})
    assert authorizations(world) == [FIRST] * 2

    root = root_of("app")
    assert (root / "notes").read_text().split() == ["hello", "key=" + "*" * 51, "1", "hello"]
    assert (root / bundle[0].name).read_text() == "the image's own\nadded\n"
    certificate = Path("home/authority-v1.pem").read_text().split("BEGIN CERTIFICATE")[1]
    traces = [FIRST, "cloche-placeholder-", certificate.splitlines()[3], "cloche-authority"]
    places = ["home/steps", "home/layers", "home/templates/app/manifest.json"]
    found = subprocess.run(
        ["grep", "-rlF", *(f"-e{trace}" for trace in traces), *places], capture_output=True
    )
    assert (found.returncode, found.stdout) == (1, b"")


def test_rules_are_for_https_and_the_closest_host(host, world):
    def setting(**headers):
        return [{"transform": {"headers": headers}}]

    network = {
        "allowOut": ["api.test", "files.test", "a.wild.test", "other.test"],
        "rules": {
            "*.test": setting(Which="any", Extra="set"),
            "*.wild.test": setting(Which="wild"),
            "API.test": setting(Which="exact", Authorization=f"Bearer {FIRST}"),
            "other.test": [],
        },
    }
    sandbox = create(host, network=network)
    urls = [f"https://{name}" for name in network["allowOut"]] + ["http://api.test"]
    host.output("exec", sandbox, "curl", "-sSfk", "-HWhich: own", *urls)
    assert [(r.headers.get_all("Which"), r.headers["Extra"]) for r in world.requests] == [
        (["exact"], None),
        (["any"], "set"),
        (["wild"], None),
        (["own"], None),
        (["own"], None),
    ]
    assert authorizations(world) == [f"Bearer {FIRST}", None, None, None, None]
    assert sent(host, world, sandbox, "-H 'Authorization: Bearer dummy'") == f"Bearer {FIRST}"
    assert sent(host, world, sandbox, "-H 'X-Api-Key: dummy'") == f"Bearer {FIRST}"
    assert world.requests[-1].headers["X-Api-Key"] is None
    assert sent(host, world, sandbox, "-H 'X-Auth-Token: theirs'") == 403


def test_only_credentials_are_masked_and_so_are_their_earlier_values(host, world):
    plain = "application/vnd.example+json"
    world.routes["/echo"] = lambda h: h.reply(f"{plain} Bearer {FIRST} {SECOND} {THIRD}".encode())
    store(host, "key", FIRST)
    headers = {"Accept": plain, "X-Any": "${e2b.secrets.key}", "Authorization": f"Bearer {THIRD}"}
    sandbox = create(host, network=rules(headers))
    stars = "*" * len(FIRST)

    def echo():
        return host.output("exec", sandbox, "curl", "-sS", "https://api.test/echo").split()

    assert echo() == [plain, "Bearer", stars, SECOND, stars]
    store(host, "key", SECOND)
    assert echo() == [plain, "Bearer", stars, stars, stars]


LATER_RULE = """
import sys
from e2b_code_interpreter import Sandbox

sandbox = Sandbox.create(network={"allow_out": ["api.test"]})
sandbox.run_code("import ssl, urllib.request as u; early = ssl.create_default_context()")
print(sandbox.commands.run("echo before$JAVA_TOOL_OPTIONS$PIP_CERT").stdout)
rule = {"transform": {"headers": {"Authorization": sys.argv[1]}}}
sandbox.update_network({"allow_out": ["api.test"], "rules": {"api.test": [rule]}})
print(sandbox.run_code("u.urlopen('https://api.test', context=early).status").text)
print(sandbox.run_code("import os; 'PIP_CERT' in os.environ").text)
script = '''curl -sS https://api.test; node -e 'fetch("https://api.test")'
    ls $PIP_CERT ${JAVA_TOOL_OPTIONS#*=} | wc -l'''
print(sandbox.commands.run(script).stdout)
"""


def test_rule_that_comes_later_is_trusted_by_programs_that_already_run(host, world):
    words = [*world.prefix(), sys.executable, "-c", LATER_RULE, FIRST]
    said = subprocess.check_output(words, text=True, timeout=PATIENCE * host.cloche.slowdown)
    assert said.split() == ["before", "200", "True", "hello", "2"]
    assert authorizations(world) == [FIRST] * 3


NOTEBOOK = """
import sys
from e2b_code_interpreter import Sandbox

ASK = "u.urlopen(u.Request('https://api.test', headers={'Authorization': key})).status"
sandbox = Sandbox.connect(sys.argv[1])
sandbox.run_code("import os, urllib.request as u; key = os.environ['KEY']")
print(sandbox.run_code(ASK).text)
sandbox.pause()
sandbox.connect()
print(sandbox.run_code(ASK).text, sandbox.run_code("key[:18]").text)
"""


def test_cell_has_the_placeholder_before_and_after_a_pause(host, world):
    sandbox = host.output("create", *API, "python", env={"KEY": FIRST})
    words = [*world.prefix(), sys.executable, "-c", NOTEBOOK, sandbox]
    said = subprocess.check_output(words, text=True, timeout=PATIENCE * host.cloche.slowdown)
    assert said.replace("'", "").split() == ["200", "200", "cloche-placeholder"]
    assert authorizations(world) == [FIRST] * 2


def test_rollback_keeps_the_placeholder_and_a_dead_helper_is_replaced(host, world):
    store(host, "key", FIRST)
    sandbox = host.output("create", *API)
    own, snapshot = placeholder(host, sandbox), host.output("snapshot", sandbox)
    store(host, "key", SECOND)
    host.output("rollback", sandbox, snapshot)
    assert (placeholder(host, sandbox), sent(host, world, sandbox)) == (own, SECOND)

    for program in "cloche-secrets", "cloche-proxy":
        handle = os.pidfd_open(helper(host, program))
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        select.select([handle], [], [], PATIENCE)
        os.close(handle)
        assert sent(host, world, sandbox) == SECOND
    store(host, "key", THIRD)
    assert sent(host, world, sandbox) == THIRD


def test_request_does_not_wait_for_cloche_secrets_once_the_value_is_known(host, world):
    store(host, "key", FIRST)
    sandbox = host.output("create", *API)
    assert sent(host, world, sandbox) == FIRST
    pid = helper(host, "cloche-secrets")
    os.kill(pid, signal.SIGSTOP)
    try:
        assert sent(host, world, sandbox) == FIRST
    finally:
        os.kill(pid, signal.SIGCONT)
