"""The console's sessions, its origin and its routes, over HTTP, on a server and on a gateway."""

import base64
import json
import operator
import socket
import sqlite3
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from http.client import IncompleteRead
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from console_session import Site, console_link, redeem, sign_in
from harness import wait_until
from images import fail
from own_logs import logged
from service import Service, own_home
from store import NODE, Store, free_port, set_up
from streams import Lines

AUTHORITY = "secrets/authority.pem"
SESSION = "/console/session"
ECHO = """
import http.server, os
class App(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + self.headers.as_bytes())
server = http.server.HTTPServer(("", 8000), App)
if os.fork() == 0:
    os.closerange(0, 3)
    server.serve_forever()
"""


@dataclass
class Deployment:
    servers: list  # one, or a cluster's nodes
    api: Site
    store: Store | None = None

    @property
    def cloche(self):
        return self.servers[0].cloche

    @property
    def where(self):
        return {"port": self.api.port, "authority": self.api.authority}

    def key(self, owner, *flags):
        """The API's site, for requests with a new key."""
        key = self.servers[0].output("key", "create", *flags, owner)
        return replace(self.api, headers={"X-API-Key": key})

    def link(self, *flags):
        return console_link(self.cloche, *flags)

    def session(self, *flags):
        return sign_in(self.link(*flags), **self.where)

    def session_of(self, key):
        link = key.request("POST", "/cloche/v1/console/links").json["url"]
        return sign_in(link, **self.where)

    def stored(self):
        if self.store:
            return repr(self.store.objects).encode()
        return b"".join(path.read_bytes() for path in self.servers[0].home.glob("state.db*"))

    def age_passes(self):
        """Brings every link and session to its end."""
        if self.store:
            for key, data in list(self.store.objects.items()):
                if "/passes/" in key:
                    aged = json.loads(data) | {"expires_ms": 1}
                    self.store.objects[key] = json.dumps(aged).encode()
            return
        self.run_sql("UPDATE passes SET doc = json_set(doc, '$.expires_ms', 1)")

    def multiply_last_pass(self, count):
        """As that many more sign-ins would."""
        if self.store:
            key, data = list(self.store.objects.items())[-1]
            self.store.objects |= {f"{key}-{number}": data for number in range(count)}
            return
        self.run_sql(
            "INSERT INTO passes SELECT name || value, doc FROM json_each(?), "
            "(SELECT * FROM passes ORDER BY rowid DESC LIMIT 1)",
            json.dumps(list(range(count))),
        )

    def run_sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.servers[0].home / "state.db")) as db, db:
            db.execute(statement, parameters)


@pytest.fixture(scope="module")
def homes(templates):
    with own_home() as first, own_home() as second:
        yield first, second


def server_on(home, cloche, monkeypatch, *flags):
    unpooled = None if "--pool=base=1" in flags else "base"
    return Service(cloche, home, monkeypatch, flags, operator.call, unpooled)


@contextmanager
def node(server):
    server.port = free_port()
    server.start()
    try:
        yield server
    finally:
        server.__exit__()


@contextmanager
def cluster(servers, host="localhost"):
    port = free_port()
    with ExitStack() as stack:
        store = stack.enter_context(Store().running())
        assert set_up(store, url=f"https://{host}:{port}").returncode == 0
        nodes = [stack.enter_context(node(server)) for server in servers]
        store.services = [{"Address": "127.0.0.1", "Port": each.port} for each in nodes]
        words = ["gateway", "--cluster=secrets/gateway/cluster.json", f"--nomad={store.url}"]
        gateway = stack.enter_context(
            nodes[0].cloche.background(*words, f"--listen=127.0.0.1:{port}")
        )
        assert any(b"serving" in line for line in gateway.stderr)
        yield Deployment(nodes, Site(f"https://{host}:{port}", AUTHORITY, port), store)


def alone(server):
    return Deployment([server], Site(server.url, server.env.get("CLOCHE_AUTHORITY"), server.port))


@pytest.fixture
def serve(homes, monkeypatch, leaves_nothing_behind):
    with ExitStack() as stack:
        yield lambda cloche, *flags: stack.enter_context(
            server_on(homes[0], cloche, monkeypatch, *flags)
        )


@pytest.fixture(params=["server", "gateway"])
def deploy(request, homes, serve, monkeypatch):
    with ExitStack() as stack:

        def start(cloche, *flags, nodes=1):
            if request.param == "server":
                return alone(serve(cloche, *flags))
            servers = [server_on(home, cloche, monkeypatch, NODE, *flags) for home in homes[:nodes]]
            return stack.enter_context(cluster(servers))

        yield start


def create(site, **body):
    answer = site.request("POST", "/sandboxes", {"templateID": "base", **body})
    assert answer.status == 201, answer.body
    return answer.json["sandboxID"]


def listed(site):
    return {item["sandboxID"] for item in site.request("GET", "/v2/sandboxes").json}


def download(deployment, url):
    parts = urlsplit(url)
    site = Site(f"{parts.scheme}://{parts.netloc}", **deployment.where)
    return site.request("GET", f"{parts.path}?{parts.query}")


class Terminal:
    def __init__(self, site, sandbox, stream):
        assert stream.status == 200, stream.read()
        self.site, self.stream, self.screen = site, stream, b""
        self.pid = json.loads(stream.readline())["pid"]
        self.path = f"/cloche/v1/sandboxes/{sandbox}/terminals/{self.pid}"

    def type(self, text, site=None):
        body = {"data": base64.b64encode(text.encode()).decode()}
        return (site or self.site).status("POST", f"{self.path}/input", body)

    def expect(self, text):
        while text.encode() not in self.screen:
            self.screen += base64.b64decode(json.loads(self.stream.readline())["output"])

    def last_line(self):
        """None if the stream was cut."""
        with suppress(IncompleteRead):
            return json.loads(self.stream.read().splitlines()[-1])
        return None


@contextmanager
def terminal(site, sandbox):
    size = {"cols": 100, "rows": 30}
    with site.open("POST", f"/cloche/v1/sandboxes/{sandbox}/terminals", size) as stream:
        yield Terminal(site, sandbox, stream)


def test_link_works_once_and_its_session_lasts_until_it_is_ended(deploy, container):
    here = deploy(container, nodes=2)
    link = console_link(here.servers[-1].cloche)
    origin, token = link.split("/#sign-in=")
    assert urlsplit(origin).hostname == "console.localhost"
    for path in "/", f"{SESSION}?token={token}":  # as a chat's preview of the link might
        Site(origin, **here.where).request("GET", path)
    assert here.api.status("POST", SESSION, {"token": token}) == 403

    with ThreadPoolExecutor(6) as pool:
        tries = list(pool.map(lambda _: redeem(link, **here.where), range(6)))
    assert sorted(answer.status for _, answer in tries) == [201, *[401] * 5]
    site, answer = min(tries, key=lambda pair: pair[1].status)
    cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
    expected = {"Path=/", "Max-Age=43200", "HttpOnly", "SameSite=Strict"}
    assert set(attributes) == expected | ({"Secure"} if here.store else set())
    assert cookie.startswith("__Host-") == bool(here.store)
    site.headers |= {"Cookie": cookie, "X-Cloche-Console": answer.json["proof"]}

    for server in here.servers:  # each node is once the only one
        server.stop()
        if here.store:
            wait_until(lambda: site.status("GET", SESSION) == 200, "the other node")
        server.start()
    session = wait_until(lambda: (a := site.request("GET", SESSION)).status == 200 and a, "a node")
    assert session.json == {k: v for k, v in answer.json.items() if k != "proof"}
    assert [session.json[key] for key in ("owner", "canApprove", "canAct")] == [None, True, True]
    for secret in token, cookie.split("=")[1], answer.json["proof"]:
        assert secret[-48:].encode() not in here.stored() + here.servers[0].log.read_bytes()

    other, unspent = here.session(), here.link()
    assert (
        redeem(f"{origin}/#sign-in={other.headers['X-Cloche-Console']}", **here.where)[1].status
        == 401
    )
    assert "not whole" in redeem(unspent[:-1], **here.where)[1].json["message"]
    signed_out = site.request("DELETE", SESSION)
    assert (signed_out.status, "Max-Age=0" in signed_out.headers["Set-Cookie"]) == (204, True)
    assert [each.status("GET", SESSION) for each in (site, other)] == [401, 200]
    here.age_passes()
    assert (other.status("GET", SESSION), redeem(unspent, **here.where)[1].status) == (401, 401)

    operators, owners, unspent = here.session(), here.session("--owner=default"), here.link()
    assert here.link("--sign-out", "--owner=default") == ""
    assert [each.status("GET", SESSION) for each in (operators, owners)] == [200, 401]
    here.link("--sign-out")
    assert (operators.status("GET", SESSION), redeem(unspent, **here.where)[1].status) == (401, 401)


def test_sessions_are_bounded_and_an_agent_cannot_crowd_out_a_person(deploy, container):
    here = deploy(container)
    agent = here.key("a")
    people = [
        here.session(),
        here.session("--owner=a"),
        here.session_of(here.key("a", "--approver")),
    ]
    oldest, older = here.session_of(agent), here.session_of(agent)
    here.multiply_last_pass(98)
    assert oldest.status("GET", SESSION) == 200
    agents = [oldest, older, here.session_of(agent)]
    assert [each.status("GET", SESSION) for each in agents] == [401, 200, 200]
    assert agent.status("POST", "/cloche/v1/console/sign-out") == 204
    assert agents[-1].status("GET", SESSION) == 401
    assert [each.status("GET", SESSION) for each in people] == [200] * 3


def test_session_has_the_rights_of_what_made_it_and_no_more(deploy, container):
    here = deploy(container)
    agent_key, approver_key = here.key("a"), here.key("a", "--approver")
    own, foreign = create(agent_key), create(here.key("b"))
    everyones, owners = here.session(), here.session("--owner=a")
    agents, approvers = here.session_of(agent_key), here.session_of(approver_key)
    sessions = everyones, owners, agents, approvers

    def statuses(method, path, body=None):
        return [each.status(method, path, body) for each in sessions]

    assert [listed(each) for each in sessions] == [{own, foreign}, {own}, {own}, {own}]
    assert listed(approver_key) == {own}
    assert statuses("GET", f"/cloche/v1/sandboxes/{own}/files") == [200, 200, 200, 403]
    assert statuses("GET", f"/cloche/v1/sandboxes/{foreign}/files") == [200, 404, 404, 403]
    link = {"path": "/etc/passwd"}
    assert statuses("POST", f"/cloche/v1/sandboxes/{foreign}/file-links", link) == [
        201,
        404,
        404,
        403,
    ]
    size = {"cols": 80, "rows": 24}
    for site, sandbox, status in (
        (agents, foreign, 404),
        (approvers, own, 403),
        (approver_key, own, 403),
    ):
        assert site.status("POST", f"/cloche/v1/sandboxes/{sandbox}/terminals", size) == status
    for site in approvers, approver_key:
        for method, path in ("POST", "/sandboxes"), ("GET", f"/sandboxes/{own}"):
            assert site.status(method, path) == 403
    for method, path in [
        ("GET", "/secrets"),
        ("POST", "/secrets"),
        ("GET", "/cloche/v1/keys"),
        ("POST", "/cloche/v1/keys"),
        ("POST", "/cloche/v1/console/links"),
        ("POST", "/cloche/v1/console/sign-out"),
        ("PUT", f"/sandboxes/{own}/network"),
    ]:
        assert statuses(method, path) == [403] * 4, path
    assert agent_key.status("GET", "/secrets") == 200
    assert agent_key.status("POST", "/cloche/v1/console/links", {"owner": "b"}) == 403
    assert agent_key.status("POST", "/cloche/v1/console/links", {"owner": "a"}) == 201
    assert here.api.status("POST", "/cloche/v1/console/links") == 401
    given = {"CLOCHE_URL": here.api.origin, "CLOCHE_KEY": agent_key.headers["X-API-Key"]}
    remote = console_link(
        container, env=given | {"SSL_CERT_FILE": AUTHORITY} if here.store else given
    )
    assert sign_in(remote, **here.where).request("GET", SESSION).json["canApprove"] is False

    grant = {"prompt": "", "grant": {"tools": {"wipe": {"ask": True}}}}
    task = agent_key.request("POST", "/cloche/v1/tasks", grant).json["taskID"]
    asked = agent_key.request("POST", f"/cloche/v1/tasks/{task}/calls", {"tool": "wipe"}).json
    approve = f"/cloche/v1/approvals/{asked['approvalID']}/approve"
    assert statuses("GET", "/cloche/v1/approvals") == [200, 200, 403, 200]
    assert agents.status("POST", approve) == 403
    assert agents.status("POST", approve, X_API_Key=approver_key.headers["X-API-Key"]) == 403
    assert here.session("--owner=b").status("POST", approve) == 404
    assert approvers.status("POST", approve) == 200

    unspent = agent_key.request("POST", "/cloche/v1/console/links").json["url"]
    keys = [] if here.store else [approver_key]  # a node remembers a key for some seconds
    with ExitStack() as stack:
        *revoked, kept = (
            stack.enter_context(site.open("GET", "/cloche/v1/events"))
            for site in (agents, *keys, everyones)
        )
        here.servers[0].output("key", "rm", "a")
        for stream in revoked:
            assert stream.status == 200
            Lines(stream).to_the_end()
        assert everyones.status("DELETE", f"/sandboxes/{own}") == 204
        assert any(b'"killed"' in line for line in kept)
    assert statuses("GET", SESSION) == [200, 401, 401, 401]
    assert redeem(unspent, **here.where)[1].status == 401


def test_guests_never_meet_the_consoles_origin_or_its_cookie(deploy, container):
    here = deploy(container)
    key, site = here.key("a"), here.session()
    body = {"templateID": "base", "network": {"allowPublicTraffic": True}}
    created = key.request("POST", "/sandboxes", body).json
    sandbox, cookie = created["sandboxID"], site.headers["Cookie"]
    here.servers[0].output("exec", sandbox, "python3", "-c", ECHO)
    port = urlsplit(site.origin).port

    # Whatever would lead into a sandbox at the API's name leads nowhere at the console's.
    files = f"/cloche/v1/sandboxes/{sandbox}"
    url = site.request("POST", f"{files}/file-links", {"path": "/etc/passwd"}).json["url"]
    assert urlsplit(url).netloc == f"localhost:{port}"
    token = {"X_Access_Token": created["envdAccessToken"]}
    for path, headers in [
        ("/echo", {"E2b_Sandbox_Id": sandbox, "E2b_Sandbox_Port": "8000"}),
        ("/files?path=/etc/passwd", token),
        (url[url.index("/files") :], {}),
    ]:
        assert here.api.status("GET", path, **headers) == 200
        answer = site.request("GET", path, **headers)
        assert (answer.status, b"root:" in answer.body) in {(404, False), (501, False)}

    host = {"Host": f"8000-{sandbox}.localhost:{port}", "X_Cloche_Console": "proof"}
    for sent, kept in [
        (f"a=1; {cookie}; b=2", "a=1; b=2"),
        (f"{cookie}; a=1;b; {cookie}", "a=1;b"),
        (cookie, None),
    ]:
        seen = here.api.request("GET", "/", Cookie=sent, **host).body.decode().splitlines()
        assert [line for line in seen if "ookie" in line] == [f"Cookie: {kept}"] * bool(kept)
        assert not any("Console" in line for line in seen)

    # The session needs both of its secrets, and counts only at its own name.
    stranger = here.session("--owner=default").headers
    name = cookie.split("=")[0]
    planted = f"{name}=x; {stranger['Cookie']}; {cookie}"
    assert site.request("GET", SESSION, Cookie=planted).json["owner"] is None
    for change in [
        {"Cookie": None},
        {"Cookie": stranger["Cookie"]},
        {"X_Cloche_Console": None},
        {"X_Cloche_Console": "1"},
        {"Cookie": None, "X_Cloche_Console": None, "X_API_Key": key.headers["X-API-Key"]},
        {"Host": f"localhost:{port}", "Origin": None},
    ]:
        assert site.status("GET", "/v2/sandboxes", **change) == 401, change
    scheme = urlsplit(site.origin).scheme
    for change in [
        {"Origin": f"{scheme}://8000-{sandbox}.localhost:{port}"},
        {"Origin": f"{scheme}://console.localhost:{port + 1}"},
        {"Origin": "null"},
        {"Origin": None, "Sec_Fetch_Site": "same-site"},
        {"Host": f"console.rebound.test:{port}", "Origin": None},
    ]:
        for method in "DELETE", "OPTIONS":
            answer = site.request(method, f"/sandboxes/{sandbox}", **change)
            assert answer.status == 403, change
            assert "Access-Control-Allow-Origin" not in answer.headers
    assert site.status("DELETE", f"/sandboxes/{sandbox}") == 204


def test_page_is_served_under_a_strict_policy(deploy, container, tmp_path):
    installed = container.copied_to("installed")
    Path("installed/console").mkdir()
    for name in "index.html", "app.js", "app.css", "notes.md":
        Path("installed/console", name).write_text(f"/* {name} */")
    here = deploy(installed)
    site = here.session()
    Path("installed/console/app.js").write_text("changed since the start")

    page = site.request("GET", "/", Origin=None, Sec_Fetch_Site="cross-site", Cookie=None)
    script = site.request("GET", "/console/assets/app.js")
    assert (page.body, script.body) == (b"/* index.html */", b"/* app.js */")
    assert script.headers["Content-Type"] == "text/javascript; charset=utf-8"
    tag = {"If_None_Match": script.headers["ETag"]}
    assert [site.status("GET", f"/console/assets/app.{kind}", **tag) for kind in ("js", "css")] == [
        304,
        200,
    ]
    for name in "notes.md", "../cloche", "index.html":
        assert site.status("GET", f"/console/assets/{name}") == 404
    listing, refusal = (site.request("GET", "/v2/sandboxes", **h) for h in ({}, {"Cookie": None}))
    for answer in page, script, listing, refusal:
        (policy,) = answer.headers.get_all("Content-Security-Policy")
        assert {"default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"} < set(
            policy.split("; ")
        )
        assert "unsafe" not in policy
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        assert answer.headers["Cache-Control"] == (
            "no-cache" if answer in (page, script) else "no-store"
        )

    assert here.api.status("GET", "/console/assets/app.js") in (401, 404)
    led = here.api.request("GET", "/console")
    assert (led.status, led.headers["Location"]) == (302, f"{site.origin}/")
    assert led.headers["X-Content-Type-Options"] == "nosniff"

    if not here.store:
        (tmp_path / "installed/console").rename("elsewhere")
        here.servers[0].stop()
        here.servers[0].start()
        assert "install-console" in site.request("GET", "/").json["message"]
        assert b"install-console" in here.cloche.command("console").stderr


def test_terminal_and_files(deploy, cloche):
    here = deploy(cloche)
    server, site = here.servers[0], here.session()
    sandbox = create(here.key("a"), envVars={"GIVEN": "at-the-start"})
    routes = f"/cloche/v1/sandboxes/{sandbox}"

    def is_running(pid):
        return server.cloche.command("exec", sandbox, "test", "-e", f"/proc/{pid}").returncode == 0

    with terminal(site, sandbox) as shell:
        assert site.status("POST", f"{shell.path}/size", {"cols": 91, "rows": 17}) == 204
        assert shell.type("echo $(stty size) $GIVEN $(whoami) $TERM\n") == 204
        shell.expect("17 91 at-the-start user xterm-256color")
        assert shell.type("exit 1\n", here.session()) == 404  # another session's
        assert site.status("POST", f"{shell.path}/size", {"cols": 0, "rows": 17}) == 400
        assert site.status("POST", f"{shell.path}/input", {"data": "?"}) == 400
        shell.type("mkdir -p d/many; cd d; printf '<b>' >'a <\"é\">&+.html'; ln -s no gone\n")
        count = 3 if here.store else 10001
        shell.type(f"(cd many; seq {count} | xargs touch); exit 7 # keystrokes\n")
        assert shell.last_line() == {"exit_code": 7}
    with terminal(site, sandbox) as shell:
        assert site.status("DELETE", shell.path) == 204
        assert shell.last_line() == {"exit_code": 137}
        assert site.status("DELETE", shell.path) == 404
    with terminal(site, sandbox) as shell:
        assert is_running(shell.pid)
    wait_until(lambda: not is_running(shell.pid), "the shell to follow its stream")

    shells = [entry for entry in logged(server.home, sandbox, "command") if entry.get("terminal")]
    results = {entry["command"]: entry for entry in logged(server.home, sandbox, "result")}
    assert [entry["argv"][0] for entry in shells] == ["/bin/bash"] * 3
    assert results[shells[0]["seq"]]["exit_code"] == 7
    assert b"keystrokes" not in (server.home / "logs" / sandbox).read_bytes()

    assert site.request("GET", f"{routes}/files").json["path"] == "/home/user"
    folder = site.request("GET", f"{routes}/files?path=d").json
    assert (folder["path"], folder["cut"]) == ("/home/user/d", False)
    name = 'a <"é">&+.html'
    assert [(each["name"], each["type"]) for each in folder["entries"]] == [
        (name, "file"),
        ("gone", "link"),
        ("many", "directory"),
    ]
    assert (folder["entries"][0]["size"], folder["entries"][1]["linkTarget"]) == (3, "no")
    many = site.request("GET", f"{routes}/files?path=d/many").json
    assert (len(many["entries"]), many["cut"]) == (min(count, 10000), count > 10000)
    for path, status in ("/missing", 404), (f"d/{quote(name)}", 400), ("%ff", 400):
        assert site.status("GET", f"{routes}/files?path={path}") == status
    assert site.status("POST", f"{routes}/file-links", {"path": "d"}) == 400
    url = site.request("POST", f"{routes}/file-links", {"path": f"d/{name}"}).json["url"]
    file = download(here, url)
    assert (file.body, file.headers["Content-Type"]) == (b"<b>", "application/octet-stream")
    assert file.headers["Content-Disposition"].startswith("attachment")
    assert download(here, url.replace(".html", ".htm")).status == 401

    with terminal(site, sandbox) as shell, terminal(here.session(), sandbox) as others:
        assert site.status("DELETE", SESSION) == 204
        assert shell.last_line() is None
        wait_until(lambda: not is_running(shell.pid), "the shell to follow its session")
        others.type("echo still $((6 * 7))\n")
        others.expect("still 42")
        server.process.kill()
        server.process.wait()
    server.start()
    wait_until(lambda: not is_running(others.pid), "the shell to follow its server")


def test_actions_keep_the_owner_and_give_the_session_no_token(deploy, gvisor):
    here = deploy(gvisor)
    key, site = here.key("a"), here.session()
    sandbox = create(key)
    with terminal(site, sandbox) as shell:
        answers = [
            site.request("POST", f"/sandboxes/{sandbox}/{action}")
            for action in ("fork", "snapshots", "pause")
        ]
        assert "paused" in shell.last_line()["error"]
    assert site.status("GET", f"/cloche/v1/sandboxes/{sandbox}/files") == 409
    answers.append(site.request("POST", f"/sandboxes/{sandbox}/resume"))
    answers.append(site.request("GET", f"/sandboxes/{sandbox}"))
    assert [answer.status for answer in answers] == [201, 201, 204, 201, 200]
    assert not any(b"AccessToken" in answer.body for answer in answers)
    assert b"AccessToken" in key.request("GET", f"/sandboxes/{sandbox}").body

    fork = answers[0].json[0]["sandbox"]["sandboxID"]
    assert listed(key) == {sandbox, fork}
    assert [each["sandboxID"] for each in key.request("GET", "/snapshots").json] == [sandbox]
    for copy in sandbox, fork:  # neither has the shell of a terminal that is gone
        path = f"/cloche/v1/sandboxes/{copy}/files?path=/proc/{shell.pid}"
        wait_until(lambda path=path: site.status("GET", path) == 404, "the shell to end")
        assert site.status("DELETE", f"/sandboxes/{copy}") == 204
    assert key.status("DELETE", f"/templates/{answers[1].json['snapshotID']}") == 204


def test_templates_and_pools_are_those_that_the_owner_sees(deploy, container):
    here = deploy(container, "--pool=base=1", nodes=2)
    key = here.key("a")
    build = key.request("POST", "/v3/templates", {"name": "mine"}).json["buildID"]
    assert key.status("POST", f"/v2/templates/mine/builds/{build}", {"fromTemplate": "base"}) == 202
    path = f"/templates/mine/builds/{build}/status"
    wait_until(lambda: key.request("GET", path).json["status"] != "building", "the build")

    def seen_by(site):
        found = site.request("GET", "/cloche/v1/templates").json
        assert all(each["size"] > 1 << 20 for each in found)
        return {each["name"]: (each["owner"], each["source"]) for each in found}

    base, owners = {"base": (None, None)}, here.session_of(key)
    assert seen_by(owners) == base | {"mine": ("a", "base")}
    assert seen_by(here.session()) == base | {"a.mine": ("a", "base")}
    assert seen_by(here.session("--owner=b")) == base
    (pool,) = owners.request("GET", "/cloche/v1/pools").json
    assert (pool["template"], pool["size"]) == ("base", len(here.servers))
    assert key.status("DELETE", "/templates/mine") == 204


@contextmanager
def proxy(port, context=None):
    """As an SSH tunnel, or with a context, a TLS proxy. Yields its own port."""

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def serve(client):
        near = context.wrap_socket(client, server_side=True) if context else client
        with near, socket.create_connection(("127.0.0.1", port())) as far:
            back = threading.Thread(target=carry, args=(far, near), daemon=True)
            back.start()
            carry(near, far)
            back.join()

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def certify(*names):
    alternatives = ",".join(f"DNS:{name}" for name in names)
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-keyout", "own.key", "-out", "own.crt", "-addext", f"subjectAltName={alternatives}"]
    subprocess.run([*words.split(), *files], check=True, capture_output=True)
    return "--certificate=own.crt", "--key=own.key"


def check_download(here, site, origin):
    sandbox = create(site)
    routes = f"/cloche/v1/sandboxes/{sandbox}"
    url = site.request("POST", f"{routes}/file-links", {"path": "/etc/passwd"}).json["url"]
    assert url.startswith(f"{origin}/files?")
    assert b"root:" in download(here, url).body
    assert site.status("DELETE", f"/sandboxes/{sandbox}") == 204


def test_console_through_a_tunnel(container, serve):
    server = serve(container)
    with proxy(lambda: server.port) as port:
        here = Deployment([server], Site(f"http://127.0.0.1:{port}", port=port))
        led = here.api.request("GET", "/console").headers["Location"]
        assert led == f"http://console.localhost:{port}/"
        check_download(here, here.session_of(here.key("a")), f"http://localhost:{port}")
        # The operator's link has the server's own port, which a person can change.
        assert sign_in(here.link().replace(f":{server.port}", f":{port}")).origin == led[:-1]
        advice = here.api.request("GET", "/console", Host="192.0.2.1:7070").json["message"]
        assert "ssh -L 7070:192.0.2.1:7070" in advice


def test_console_behind_a_tls_proxy(container, serve):
    certify("proxy.test", "*.proxy.test")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("own.crt", "own.key")
    with proxy(lambda: server.port, context) as port:
        server = serve(container, f"--domain=proxy.test:{port}")
        here = Deployment([server], Site(f"https://proxy.test:{port}", "own.crt", port))
        site = here.session()
        assert site.origin == f"https://console.proxy.test:{port}"
        assert site.headers["Cookie"].startswith("__Host-")
        check_download(here, site, here.api.origin)


@pytest.mark.parametrize("names", [None, ["*.own.test"]], ids=["local-authority", "wildcard"])
def test_console_with_the_servers_own_tls(container, serve, names):
    flags = [*certify(*names), "--domain=own.test"] if names else ["--local-authority"]
    here = alone(serve(container, *flags))
    here.api.authority = "own.crt" if names else here.api.authority
    domain = f"{'own.test' if names else 'cloche.localhost'}:{here.api.port}"
    site = here.session()
    assert site.origin == f"https://console.{domain}"
    check_download(here, site, f"https://{'api.' if names else ''}{domain}")


def test_console_of_a_gateway_whose_url_is_an_address(container, homes, monkeypatch):
    with cluster([server_on(homes[0], container, monkeypatch, NODE)], host="127.0.0.1") as here:
        check_download(here, here.session(), f"https://localhost:{here.api.port}")


def test_command_says_what_is_in_the_way(own, container, serve):
    assert "cloche serve" in fail(own, "console")
    with container.serve("base=0"):
        assert "--listen" in fail(container, "console")
    server = serve(container, *certify("own.test"), "--domain=own.test")
    done = server.cloche.command("console", "--owner=misspelt")
    assert len(done.stdout.splitlines()) == 1
    assert b"refuse console.own.test" in done.stderr and b"'misspelt' has no key" in done.stderr
    assert "lower-case" in fail(server.cloche, "console", "--owner=Not Plain")
