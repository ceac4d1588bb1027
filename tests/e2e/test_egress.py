"""What a sandbox can reach, on every tier. A denial is judged by what the mock servers received."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import pytest
from harness import children_of, output_of, policy_file, wait_until
from world import OWN, PRIVATE, PUBLIC, PUBLIC_2, PUBLIC_6

STATUS = "status() { curl -s -o /dev/null -w '%{http_code} ' \"$@\"; }; "
TRY = """
import socket
def tried(host, port, data=b"", kind=socket.SOCK_STREAM):
    try:
        family, *_, address = socket.getaddrinfo(host, port)[0]
        with socket.socket(family, kind) as s:
            s.settimeout(30)
            s.connect(address)
            s.send(data)
            return s.recv(100).decode().split("\\n")[0].strip() or "closed"
    except TimeoutError:
        return "waited"
    except OSError:
        return "closed"
"""


def denied(result):
    return {entry["target"]: entry["flag"] for entry in result["denied"]}


@pytest.mark.contract
def test_only_what_is_allowed_is_reached_or_looked_up(cloche, world):
    script = (
        STATUS
        + """
    curl -s http://api.test/a
    curl -s --cacert authority.pem https://API.test./b
    curl -s http://a.wild.test:8080/c
    curl -s http://six.test/d
    for url in http://{api,wild}.test:8080 https://leak.other.test; do status $url; done
    curl -s http://other.test/"""
    )
    rules = ["--allow=api.test", "--allow=*.wild.test:8080", "--allow=six.test"]
    result = world.host(cloche).sh(script, *rules, "--in", world.authority)
    assert output_of(result) == "hello\n" * 4 + (
        "403 403 000 Cloche's network policy denied other.test:80: "
        "no rule in the sandbox's policy allows it.\n"
        "Whoever runs the sandbox can allow it with: --allow other.test:80\n"
    )
    assert world.connections == [(PUBLIC, 80), (PUBLIC, 443), (PUBLIC, 8080), (PUBLIC_6, 80)]
    assert {name for name, _ in world.queries} == {"api.test", "a.wild.test", "six.test"}
    targets = ["api.test:8080", "wild.test:8080", "leak.other.test:443", "other.test:80"]
    assert denied(result) == {target: f"--allow {target}" for target in targets}


def test_request_that_begins_late_is_still_told_why_it_is_denied(container, world):
    script = r"""for host in api.test other.test; do
        exec 3<>/dev/tcp/$host/8080; sleep 0.5
        printf 'GET / HTTP/1.0\r\nHost: %s:8080\r\n\r\n' $host >&3; cut -d' ' -f2 <&3 | head -1
    done"""
    result = world.host(container).json("--allow=api.test:8080", "--", "bash", "-c", script)
    assert output_of(result) == "200\n403\n"


@pytest.mark.contract
def test_nothing_is_allowed_by_default(cloche, world):
    result = world.host(cloche).sh(STATUS + f"status http://api.test; status http://{PUBLIC}")
    assert (output_of(result), world.connections, world.queries) == ("403 403 ", [], [])
    assert list(denied(result)) == ["api.test:80", f"{PUBLIC}:80"]


@pytest.mark.parametrize(
    ("keys", "status"),
    [({}, 403), ({"allow": None}, 403), ({"allow": []}, 403), ({"allow": ["api.test"]}, 200)],
)
def test_empty_list_allows_nothing(container, world, keys, status):
    result = world.host(container).sh(STATUS + "status http://api.test", policy_file(**keys))
    assert (output_of(result), len(world.connections)) == (f"{status} ", status == 200)


@pytest.mark.contract
def test_direct_tcp_udp_icmp_and_ipv6_reach_nothing(cloche, world):
    source = (
        TRY
        + f"""
print(tried("{PUBLIC}", 7000), tried("{PUBLIC_6}", 7000))
print(tried("{PUBLIC_2}", 7000), tried("2001:db8::20", 7000), tried("{PUBLIC}", 8080))
print(*(tried(h, 7000, b"udp", socket.SOCK_DGRAM) for h in ("{PUBLIC}", "{PUBLIC_6}")))
for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
    try:
        with socket.socket(socket.AF_INET, kind, socket.IPPROTO_ICMP) as s:
            s.settimeout(0.3)
            s.sendto(bytes([8, 0, 0xf7, 0xff, 0, 0, 0, 0]), ("{PUBLIC}", 0))
            print("answered", s.recv(100))
    except OSError:
        pass
"""
    )
    pings = world.pings()
    result = world.host(cloche).python(
        source, "--writable", f"--allow={PUBLIC}:7000", f"--allow=[{PUBLIC_6}]:7000"
    )
    assert output_of(result) == "welcome welcome\nclosed closed closed\nclosed closed\n"
    assert world.connections == [(PUBLIC, 7000), (PUBLIC_6, 7000)]
    assert (world.datagrams, world.pings()) == ([], pings)
    assert {"target": f"{PUBLIC}:7000", "reason": "UDP is not carried", "flag": None} in result[
        "denied"
    ]


@pytest.mark.contract
def test_host_services_need_a_rule_of_their_own(cloche, world):
    world.zone |= {"loop.test": ["127.0.0.1"], "own.test": [OWN], "lan.test": [PRIVATE]}
    hosts = f"loop.test own.test lan.test {OWN} {PRIVATE} 127.0.0.1 pinned.test 10.9.0.6"
    rules = [
        "--allow=*",
        "--allow=0.0.0.0/0",
        "--allow=::/0",
        "--resolve=pinned.test=127.0.0.1",
        "--allow=10.9.0.6",
    ]
    result = world.host(cloche).sh(STATUS + f"for h in {hosts}; do status http://$h; done", *rules)
    assert output_of(result) == "403 403 403 403 403 000 200 200 "
    assert world.connections == [("127.0.0.1", 80), ("10.9.0.6", 80)]
    assert denied(result)["lan.test:80"] == f"--resolve lan.test={PRIVATE}"


@pytest.mark.contract
def test_sibling_is_out_of_reach(cloche, world):
    host, everything = world.host(cloche), ["--allow=*:*", "--allow=0.0.0.0/0:*"]
    listener = (
        TRY
        + """
import threading
server = socket.create_server(("", 7100))
threading.Thread(target=lambda: [server.accept()[0].send(b"sibling") for _ in range(9)]).start()
with socket.create_connection(("api.test", 7000)) as s:
    print(s.getsockname()[0], tried(s.getsockname()[0], 7100), flush=True)
"""
    )
    with host.start(*everything, "--", "python3", "-c", listener) as first:
        address, control = first.stdout.readline().decode().split()
        source = (
            TRY
            + f"print(*(tried(h, 7100) for h in ('{address}', '127.0.0.1', '{OWN}', '{PUBLIC}')))"
        )
        assert (control, output_of(host.python(source, *everything))) == (
            "sibling",
            "closed closed closed closed\n",
        )


def test_name_is_looked_up_once_and_only_a_vetted_address_is_dialled(cloche, world):
    answers = iter([[PUBLIC], [PRIVATE]])
    world.zone["rebind.test"] = lambda kind: next(answers) if kind == 1 else []
    world.zone["mixed.test"] = ["127.0.0.1", PRIVATE, "::1", "::ffff:10.9.0.5", PUBLIC_2]
    world.zone["short.corp.test"] = [PUBLIC]
    script = (
        STATUS
        + "for h in rebind.test rebind.test mixed.test short; do status http://$h; done; true"
    )
    assert output_of(world.host(cloche).sh(script, "--allow=*")) == "200 403 200 000 "
    assert world.connections == [(PUBLIC, 80), (PUBLIC_2, 80)]
    assert world.queries.count(("rebind.test", "A")) == 2


def test_sni_and_host_must_be_the_name_that_was_allowed(cloche, world):
    script = (
        STATUS
        + """
    status -H 'Host: other.test' http://api.test/host
    status -k --connect-to other.test:443:api.test:443 https://other.test/sni
    status -k --connect-to 192.0.2.1:443:api.test:443 https://192.0.2.1/no-sni
    status -k https://api.test/fine"""
    )
    result = world.host(cloche).sh(script, "--allow=api.test")
    assert (output_of(result), world.seen()) == ("403 000 000 200 ", [("GET", "api.test", "/fine")])
    assert [entry["reason"] for entry in result["denied"]] == [
        "the request's Host header or URL is for another host",
        "the TLS hello (SNI) is for another host, other.test",
        "the TLS hello names no host (SNI)",
    ]


def test_methods_and_paths_hold_inside_tls(cloche, world):
    script = (
        STATUS
        + """
    for scheme in http https; do
        status $scheme://api.test/v1/a; status -d x $scheme://api.test/v1/a
        status $scheme://api.test/v10
    done"""
    )
    policy = policy_file(allow=[{"host": "api.test", "methods": ["GET"], "paths": ["/v1"]}])
    assert output_of(world.host(cloche).sh(script, policy)) == "200 403 403 " * 2
    assert world.seen() == [("GET", "api.test", "/v1/a")] * 2


@pytest.mark.contract
def test_bulk_data_arrives_whole_both_ways_on_many_connections(cloche, world):
    data = os.urandom(3_000_000)
    (world.www / "big").write_bytes(data)
    script = """curl -s -Z --parallel-immediate -o 'big#1' 'http://api.test/www/big?[1-4]' 2>log
    sha256sum big? | cut -c 1-64 | uniq; curl -sT big1 http://api.test/up"""
    assert (
        output_of(world.host(cloche).sh(script, "--allow=api.test"))
        == f"{sha256(data).hexdigest()}\nhello\n"
    )
    assert world.requests[-1].body == data


def test_last_words_are_delivered_and_half_close_works(cloche, world):
    source = """
import os, socket
s = socket.create_connection(("api.test", 7000))
s.send(b"ping")
s.shutdown(socket.SHUT_WR)
print(s.makefile().read(), flush=True)
s = socket.create_connection(("api.test", 7000))
s.recv(8)
s.send(b"last words")
os._exit(0)
"""
    assert (
        output_of(world.host(cloche).python(source, "--allow=api.test:7000")) == "welcome\nping\n"
    )
    wait_until(lambda: world.streams == [b"ping", b"last words"], "the last words", seconds=5)


def test_cap_on_connections(cloche, world):
    source = (
        TRY
        + """
held = [socket.create_connection(("api.test", 7000)) for _ in range(2)]
print(tried("api.test", 7000))
held.pop().close()
print(*{tried("api.test", 7000) for _ in range(5)})
"""
    )
    result = world.host(cloche).python(source, "--allow=api.test:7000", "--max-connections=2")
    assert (output_of(result), len(world.connections)) == ("closed\nwelcome\n", 7)
    assert denied(result) == {"api.test:7000": "--max-connections 4"}


def test_all_the_connections_of_the_highest_cap_and_many_more_in_turn(container, world):
    source = (
        TRY
        + """
held = [socket.create_connection(("api.test", 7000)) for _ in range(256)]
print({s.recv(8) for s in held})
held.clear()
print({tried("api.test", 7000) for _ in range(1200)})
"""
    )
    result = world.host(container).python(source, "--allow=api.test:7000", "--max-connections=256")
    assert (output_of(result), result["denied"]) == ("{b'welcome\\n'}\n{'welcome'}\n", [])


def test_cap_on_bytes(cloche, world):
    (world.www / "big").write_bytes(bytes(3_000_000))
    script = (
        STATUS
        + "status http://api.test; curl -s http://api.test/www/big | wc -c; status http://api.test"
    )
    result = world.host(cloche).sh(script, "--allow=api.test", "--max-transfer=1M")
    first, size, last = output_of(result).split()
    assert (first, last, denied(result)) == ("200", "403", {"api.test:80": "--max-transfer 2M"})
    assert 500_000 < int(size) <= 2**20


def test_denials_are_bounded(container, world):
    result = world.host(container).python(
        TRY + f"for port in range(1000, 1150): tried('{PUBLIC}', port)", "--allow=api.test"
    )
    assert (len(result["denied"]), result["denied_unlisted"]) == (100, 50)


def test_proxy_is_confined(cloche, world):
    script = STATUS + "status http://api.test; echo; read"
    with world.host(cloche).start(
        "--allow=api.test", "--", "bash", "-c", script, stdin=-1
    ) as client:
        assert client.stdout.readline() == b"200 \n"
        (proxy,) = children_of(children_of(client.pid)[0], "cloche-proxy")
        status = dict(
            line.split(":\t")
            for line in Path(f"/proc/{proxy}/status").read_text().splitlines()
            if ":\t" in line
        )
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
        assert "0" not in status["Uid"].split()
        assert "cloche-" in Path(f"/proc/{proxy}/cgroup").read_text()
        assert set(os.listdir(f"/proc/{proxy}/root")) <= {
            "cloche-proxy",
            "dev",
            "etc",
            "lib",
            "lib64",
            "proc",
            "usr",
        }
        client.communicate(b"\n")


def test_dead_proxy_is_logged_and_replaced_with_its_counts_a_few_times(cloche, world):
    (world.www / "part").write_bytes(bytes(600_000))
    script = """while read -r path; do
        curl -sf -o /dev/null -H "Authorization: $KEY" "https://api.test/$path" && echo y || echo n
    done"""
    host, key = world.host(cloche), "key-" + os.urandom(8).hex()
    grant = ["--allow=api.test", "--secret=KEY@api.test", "--max-transfer=1M"]
    task = host.command("task", "create", "--prompt=p", *grant).stdout.decode().strip()

    @contextmanager
    def running():
        words = [f"--task={task}", "--", "bash", "-c", script]
        with host.start(*words, stdin=subprocess.PIPE, env={"KEY": key}) as client:
            yield client

    def fetches(client, path=""):
        client.stdin.write(f"{path}\n".encode())
        client.stdin.flush()
        return client.stdout.readline() == b"y\n"

    def kill_proxy(client):
        (keeper,) = children_of(client.pid, "cloche-keeper")
        (proxy,) = children_of(keeper, "cloche-proxy")
        os.kill(proxy, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{proxy}").exists(), "the proxy's end")

    with running() as client:
        assert fetches(client, "www/part")
        kill_proxy(client)
        assert (fetches(client), fetches(client, "www/part")) == (True, False)
        assert b"the proxy stopped" in client.communicate()[1]
    assert [request.headers["Authorization"] for request in world.requests] == [key] * 3
    assert b"the proxy stopped" in host.command("log", task).stdout

    with running() as client:
        for _ in range(5):
            assert fetches(client)
            kill_proxy(client)
        assert not fetches(client)
        assert b"closed for up to a minute" in client.communicate()[1]


def test_server_policy_is_a_ceiling(cloche, world):
    host = world.host(cloche)
    ceiling = policy_file(
        allow=["api.test", "a.wild.test", {"host": "files.test", "methods": ["GET"]}]
    )
    script = (
        STATUS
        + """for h in api other a.wild files; do status http://$h.test; done
    status -d x https://files.test"""
    )
    with host.serve("base=1", flags=[ceiling]):
        result = host.sh(script, "--allow=api.test", "--allow=other.test", "--allow=files.test")
        pinned = host.sh("true", "--allow=api.test", "--resolve=api.test=127.0.0.1")
        unpooled = (
            host.sh(STATUS + "status http://other.test", "--allow=other.test", "--cold")
            if cloche.engine == "jail"
            else None
        )
    assert (output_of(result), result["started_from"]) == ("200 403 403 200 403 ", "pool")
    assert world.seen() == [("GET", "api.test", "/"), ("GET", "files.test", "/")]
    assert denied(result) == {
        "other.test:80": None,
        "a.wild.test:80": "--allow a.wild.test:80",
        "files.test:443": None,
    }
    assert "would widen the server's policy" in pinned["error"]
    assert unpooled is None or output_of(unpooled) == "403 "


def test_policy_check_agrees_with_the_proxy(container, world):
    policy = policy_file(
        allow=["*.wild.test", "203.0.113.16/28:8080", {"host": "api.test", "paths": ["/v1/"]}]
    )
    urls = [
        "a.wild.test/",
        "wild.test/",
        "203.0.113.16:8080/",
        "203.0.113.31:8080/",
        "203.0.113.32:8080/",
        "203.0.113.15:8080/",
        "api.test/v1/x",
        "api.test/v2/x",
    ]
    host = world.host(container)
    statuses = output_of(
        host.sh(STATUS + f"for u in {' '.join(urls)}; do status http://$u; done", policy)
    ).split()
    checks = [
        json.loads(host.command("policy", "check", "--json", policy, f"http://{url}").stdout)
        for url in urls
    ]
    assert (
        [s == "200" for s in statuses]
        == [c["allowed"] for c in checks]
        == [True, False, True, True, False, False, True, False]
    )


def test_silent_connection_is_probed_within_a_minute(container, world):
    script = "exec 3<>/dev/tcp/api.test/8080; echo up; read -r"
    host = world.host(container)
    words = ["--allow=api.test:8080", "--", "bash", "-c", script]
    with host.start(*words, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        listing = [
            "ss",
            "--tcp",
            "--options",
            "--no-header",
            "state",
            "established",
            "dport = 8080",
        ]
        sockets = subprocess.check_output([*world.prefix(), *listing], text=True)
    assert re.search(r"timer:\(keepalive,(1min|\d+sec),", sockets), sockets
