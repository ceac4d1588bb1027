"""Credentials that never enter the sandbox."""

import gzip
import json
import os
import subprocess
import sys
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import HOME, output_of, policy_file

CANARY = "canary/" + os.urandom(12).hex()
API = ["--allow=api.test", "--secret=KEY@api.test"]
HELPERS = """status() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }
bearer="Authorization: Bearer $KEY"; """


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", CANARY)


@pytest.fixture
def host(container, world):
    return world.host(container)


def sent(world):
    return [(r.headers["Host"], r.port, r.headers["Authorization"]) for r in world.requests]


def basic(login):
    return "Basic " + b64encode(login.encode()).decode()


@pytest.mark.parametrize("mode", [[], ["--writable"]], ids=["user", "root"])
def test_real_value_goes_to_its_host_alone(cloche, world, mode):
    script = (
        HELPERS
        + """echo $KEY
    curl -s -H "$bearer" https://api.test
    curl -s -u "me:$KEY" https://api.test
    curl -s --cacert authority.pem -H "$bearer" https://other.test
    env -i /usr/bin/curl -s -H "X-Api-Key: $KEY" https://api.test"""
    )
    result = world.host(cloche).sh(
        script, *API, "--allow=other.test", "--in", world.authority, *mode
    )
    placeholder, *answers = output_of(result).split()
    assert answers == ["hello"] * 4
    assert sent(world) == [
        ("api.test", 443, f"Bearer {CANARY}"),
        ("api.test", 443, basic(f"me:{CANARY}")),
        ("other.test", 443, f"Bearer {placeholder}"),
        ("api.test", 443, None),
    ]
    assert world.requests[-1].headers["X-Api-Key"] == CANARY


def test_redirect_takes_no_secret_along(cloche, world):
    for path, url in (
        ("/away", "https://other.test/"),
        ("/down", "http://api.test/"),
        ("/off", "https://files.test/"),
    ):
        world.routes[path] = lambda handler, url=url: handler.reply(b"", 302, Location=url)
    script = (
        HELPERS
        + """for to in away down off; do
        status -k --location-trusted -H "$bearer" https://api.test/$to; done; true"""
    )
    result = world.host(cloche).sh(script, *API, "--allow=other.test")
    assert output_of(result) == "200 403 302 "
    assert [(host, port) for host, port, value in sent(world) if CANARY in value] == [
        ("api.test", 443)
    ] * 3
    assert [(host, port) for host, port, value in sent(world) if CANARY not in value] == [
        ("other.test", 443)
    ]


def test_strangers_credentials_are_refused(cloche, world):
    script = (
        HELPERS
        + """
    status -H 'Authorization: Bearer theirs' https://api.test
    status -H "$bearer" -H 'X-Api-Key: theirs' https://api.test
    status -H "$bearer" -H 'Authorization: Bearer theirs' https://api.test
    status -H "Authorization: Bearer theirs,$KEY" https://api.test
    status -u "$KEY:ghp_0123456789abcdefghij" https://api.test
    status -H "$bearer" -b session=theirs https://api.test
    status -H "$bearer" 'https://api.test/?a=1&api%5Fkey=theirs'
    status -H 'Authorization: Bearer theirs' http://api.test
    status -H "$bearer" -H 'Host: other.test' https://api.test
    offer() { status -H "$bearer" -H "Sec-WebSocket-Protocol: $1" https://api.test; }
    offer 'realtime, openai-insecure-api-key.theirs'
    offer "api-key.$KEY, Bearer.theirs"
    offer 'token, theirs'
    offer "chat, token, $KEY, v2"
    status -u "$KEY:" -H 'Idempotency-Key: 1' https://api.test"""
    )
    assert output_of(world.host(cloche).sh(script, *API)) == "403 " * 12 + "200 " * 2
    assert [value for *_, value in sent(world)] == [f"Bearer {CANARY}", basic(f"{CANARY}:")]
    assert world.requests[0].headers["Sec-WebSocket-Protocol"] == f"chat, token, {CANARY}, v2"


def test_canary_is_nowhere(cloche, world):
    world.routes["/echo"] = lambda h: h.reply(
        str(h.headers).encode(), X_Echo=h.headers["Authorization"]
    )
    script = (
        HELPERS
        + """curl -sv -H "$bearer" https://api.test/echo; curl -sv -u "x:$KEY" https://api.test/echo
    curl -s -H "$bearer" http://api.test
    cat /proc/[0-9]*/{environ,cmdline} /etc/ssl/certs/ca-certificates.crt
    echo; echo done; read"""
    )
    spellings = [CANARY.encode(), b64encode(f"x:{CANARY}".encode())[4:-4], b"PRIVATE KEY"]
    with world.host(cloche).start(
        *API,
        "--writable",
        "--",
        "bash",
        "-c",
        script,
        stdin=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as client:
        seen = b"".join(iter(lambda: client.stdout.readline() or b"done\n", b"done\n"))
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                assert CANARY.encode() not in (entry / "cmdline").read_bytes()
                assert (
                    entry.stat().st_uid == 0
                    or CANARY.encode() not in (entry / "environ").read_bytes()
                )
        seen += client.communicate(b"\n")[0]
    assert (
        len(world.requests) == 2
        and b"X-Echo: Bearer ****" in seen
        and b"denied api.test:80" in seen
    )
    assert [spelling for spelling in spellings if spelling in seen] == []


@pytest.mark.contract
def test_canary_is_in_no_snapshot_or_other_state(cloche, world):
    began = time.time()
    assert (
        output_of(world.host(cloche).sh(HELPERS + 'status -H "$bearer" https://api.test', *API))
        == "200 "
    )
    changed = subprocess.run(
        [
            "find",
            HOME,
            "-name",
            "rootfs",
            "-prune",
            "-o",
            "-type",
            "f",
            "-newermt",
            f"@{began - 1}",
            "-print",
        ],
        capture_output=True,
        check=True,
    )
    assert [
        name
        for name in changed.stdout.splitlines()
        if CANARY.encode() in Path(os.fsdecode(name)).read_bytes()
    ] == []
    assert (HOME / "authority-v1.pem").stat().st_mode & 0o777 == 0o600


def test_echo_is_masked_however_it_is_cut_or_spelled(host, world):
    def drip(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for byte in f"<{CANARY}>".encode():
            handler.wfile.write(b"1\r\n%c\r\n" % byte)
            time.sleep(0.002)
        handler.wfile.write(b"0\r\n\r\n")

    spellings = [quote(CANARY, safe=""), CANARY.replace("/", "\\/")]
    world.routes = {
        "/drip": drip,
        "/spelled": lambda h: h.reply(" ".join(spellings).encode(), Set_Cookie="session=1"),
        "/base64": lambda h: h.reply(
            b"\n".join(b64encode(b"x" * n + CANARY.encode()) for n in range(3))
        ),
        "/zipped": lambda h: h.reply(gzip.compress(CANARY.encode()), Content_Encoding="gzip"),
    }
    script = (
        HELPERS
        + """for path in drip base64; do curl -s --compressed https://api.test/$path; echo; done
    curl -si https://api.test/spelled; status https://api.test/zipped"""
    )
    out = output_of(host.sh(script, *API))
    assert out.startswith(f"<{'*' * len(CANARY)}>\n")
    assert all(len(line.strip("=").replace("*", "")) <= 4 for line in out.splitlines()[1:4])
    assert out.endswith(" ".join("*" * len(spelling) for spelling in spellings) + "502 ")
    assert "Set-Cookie" not in out
    assert {request.headers["Accept-Encoding"] for request in world.requests} == {"identity"}


def test_state_folder_may_be_named_from_the_current_one(host):
    relative = os.path.relpath(HOME, HOME.parent)
    host = replace(host, prefix=(*host.prefix[:-1], f"--chdir={HOME.parent}"))
    result = host.sh(HELPERS + "status https://api.test", *API, env={"CLOCHE_HOME": relative})
    assert (output_of(result), Path("/", relative).exists()) == ("200 ", False)


def test_events_stream_without_delay(host, world):
    def events(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ndata: first\n\n")
        handler.rfile.read(1)

    world.routes["/events"] = events
    source = (
        "from urllib.request import urlopen; print(urlopen('https://api.test/events').readline())"
    )
    assert output_of(host.python(source, *API)) == "b'data: first\\n'\n"


def test_server_must_prove_its_name(host, world):
    world.zone["unnamed.test"] = world.zone["api.test"]
    script = HELPERS + 'for h in unnamed api; do status -H "$bearer" https://$h.test; done'
    flags = [*API, "--allow=unnamed.test", "--secret=KEY@unnamed.test"]
    untrusting = host.sh(script, *flags, env={"SSL_CERT_FILE": ""})
    assert (output_of(untrusting), world.requests) == ("502 502 ", [])
    result = host.sh(script, *flags)
    assert (output_of(result), sent(world)) == ("502 200 ", [("api.test", 443, f"Bearer {CANARY}")])
    assert "hostname mismatch" in result["denied"][0]["reason"]


def test_clear_text_needs_the_operators_word(host, world):
    script = HELPERS + 'status -H "$bearer" http://api.test:8080'
    refused = host.sh(script, "--allow=api.test:8080", "--secret=KEY@api.test:8080")
    assert (output_of(refused), world.requests) == ("403 ", [])
    allowed = host.sh(script, "--allow=api.test:8080", *refused["denied"][0]["flag"].split())
    assert (output_of(allowed), sent(world)) == (
        "200 ",
        [("api.test:8080", 8080, f"Bearer {CANARY}")],
    )


def test_placeholder_is_for_one_sandbox_and_a_limited_time(host, world):
    earlier = output_of(host.sh("echo -n $KEY", *API))
    policy = policy_file(
        allow=["api.test"], secrets=[{"name": "KEY", "host": "api.test", "lifetime": "3s"}]
    )
    script = (
        HELPERS
        + f"""status -H "$bearer" https://api.test
    status -H 'Authorization: Bearer {earlier}' https://api.test
    sleep 3; status -H "$bearer" https://api.test"""
    )
    result = host.sh(script, policy)
    assert (output_of(result), len(world.requests)) == ("200 403 403 ", 1)
    assert '"lifetime" of 3' in result["denied"][-1]["reason"]


def test_secret_is_the_clients_even_in_a_pooled_sandbox(host, world, monkeypatch):
    monkeypatch.setenv("KEY", "the-servers-own")
    with host.serve("base=1"):
        result = host.sh(HELPERS + 'status -u "$KEY:" https://api.test', *API, env={"KEY": CANARY})
    assert (output_of(result), result["started_from"]) == ("200 ", "pool")
    assert b64decode(world.requests[0].headers["Authorization"].split()[1]).decode() == f"{CANARY}:"


def test_file_is_read_again_and_command_runs_again_before_expiry(host, world):
    Path("token").write_bytes(b"\xef\xbb\xbffrom-the-file-1\r\n")
    world.routes["/rotate"] = lambda h: (Path("token").write_text("from-the-file-2"), h.reply(b""))
    issuer = """
import datetime as d, json
with open("runs", "a") as runs:
    runs.write("x")
    end = d.datetime.now(d.timezone(d.timedelta(hours=-5))) + d.timedelta(seconds=7)
    key = f"issued-anew-{runs.tell()}"
    print(json.dumps({"Version": 1, "SecretAccessKey": key, "Expiration": end.isoformat()}))
"""
    secrets = [
        {"name": "A", "host": "api.test", "file": "token"},
        {"name": "B", "host": "api.test", "command": [sys.executable, "-c", issuer]},
    ]
    script = """ask() { curl -s -o /dev/null -H "X-A: $A" -H "X-B: $B" https://api.test/$1; }
    ask rotate; ask; sleep 4; ask"""
    output_of(host.sh(script, policy_file(allow=["api.test"], secrets=secrets)))
    assert [(r.headers["X-A"], r.headers["X-B"]) for r in world.requests] == [
        ("from-the-file-1", "issued-anew-1"),
        ("from-the-file-2", "issued-anew-1"),
        ("from-the-file-2", "issued-anew-2"),
    ]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ({"env": "UNSET_ANYWHERE"}, "$UNSET_ANYWHERE is not set"),
        ({"file": "missing"}, "read missing"),
        ({"file": "short"}, "at least 12 bytes"),
        ({"stored": "key"}, "only in a server's sandboxes"),
        ({"file": "two-lines"}, "line break"),
        ({"command": ["sh", "-c", "echo $KEY; echo $KEY >&2"]}, "it must be JSON"),
        ({"command": ["sh", "-c", "echo $KEY >&2; exit 3"]}, "status 3"),
        ({"command": ["yes"]}, "printed too much"),
        (
            {
                "command": [
                    "echo",
                    '{"Version":1,"SecretAccessKey":"abcdefghijkl","Expiration":"2001-01-01T00:00:00Z"}',
                ]
            },
            "has passed",
        ),
    ],
)
def test_secret_that_cannot_be_had_stops_the_run(container, source, complaint):
    Path("short").write_text("eleven-long\n")
    Path("two-lines").write_text(f"{CANARY}\r\nHost: other.test")
    done = container.run(
        "--json", policy_file(secrets=[{"name": "KEY", "host": "api.test", **source}]), "--", "true"
    )
    assert (done.returncode, complaint in json.loads(done.stdout)["error"]) == (125, True)
    assert CANARY.encode() not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "flags",
    [[f"--secret={CANARY}"], [f"--secret={CANARY}@api.test"], [*API, f"--env=KEY={CANARY}"]],
    ids=range(3),
)
def test_secret_given_by_mistake_is_not_repeated(container, flags):
    done = container.run(*flags, "--", "true")
    assert (done.returncode, CANARY.encode() in done.stderr) == (125, False)
