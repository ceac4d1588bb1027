"""The proxy's short cuts in TLS never let a secret go to a server that has not proved its name."""

import os
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from harness import output_of
from world import Web

CANARY = "canary-" + os.urandom(12).hex()
PORT = 444
STATUS = """status() {
    curl -s -H "Authorization: Bearer $KEY" -w '%{http_code} ' -o /dev/null "$@"; }
"""
SIGNER = """
[ca]
default_ca = own
[own]
database = index
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
copy_extensions = copy
policy = any
[any]
commonName = supplied
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", CANARY)


@pytest.fixture
def run(container, world):
    def run(script, *flags, trusted=world.authority):
        names = ["api.test", "other.test", "unnamed.test"]
        rules = [f"--allow={name}:443-{PORT}" for name in names]
        rules += [f"--secret=KEY@{name}:{port}" for name in names for port in (443, PORT)]
        env = {"SSL_CERT_FILE": str(Path(trusted).resolve())}
        return output_of(world.host(container).sh(STATUS + script, *rules, *flags, env=env))

    return run


@pytest.fixture
def resumed(world):
    """For each request to /note, whether its TLS session was an earlier one."""
    seen = []
    world.routes["/note"] = lambda h: (seen.append(h.connection.session_reused), h.reply(b""))
    return seen


def openssl(options):
    subprocess.run(["openssl", *options.split()], check=True, capture_output=True)


def issue(file, name, issuer=None, lasts=timedelta(days=1)):
    """Writes FILE.pem and FILE.key, and returns the first one's text. A name with no dot is an
    authority's."""
    Path("signer.cnf").write_text(SIGNER)
    Path("index").touch()
    use = f"subjectAltName=DNS:{name}" if "." in name else "basicConstraints=CA:TRUE"
    openssl(
        "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        f" -subj /CN={name} -addext {use} -keyout {file}.key -out request"
    )
    signer = (
        f"-cert {issuer}.pem -keyfile {issuer}.key" if issuer else f"-selfsign -keyfile {file}.key"
    )
    openssl(
        f"ca -batch -notext -config signer.cnf -in request -out {file}.pem {signer}"
        f" -startdate 20200101000000Z -enddate {datetime.now(UTC) + lasts:%Y%m%d%H%M%SZ}"
    )
    return Path(f"{file}.pem").read_text()


def context_of(file):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{file}.pem", f"{file}.key")
    return context


def test_session_is_resumed_only_for_its_own_name_port_and_sandbox(run, world, resumed):
    world.zone["unnamed.test"] = world.zone["other.test"] = world.zone["api.test"]
    hosts = f"api.test api.test unnamed.test other.test api.test:{PORT} api.test other.test"
    with world.serving(PORT, Web, tls=world.tls):
        statuses = run(f"for host in {hosts}; do status https://$host/note; done")
    assert statuses + run("status https://api.test/note") == "200 200 502 " + "200 " * 5
    assert resumed == [False, True, False, False, True, True, False]
    assert {request.headers["Authorization"] for request in world.requests} == {f"Bearer {CANARY}"}


def test_server_that_declines_a_ticket_must_prove_its_name_again(run, world):
    Path("trusted").write_text(issue("root", "root"))
    for file, issuer in ("first", "root"), ("renewed", "root"), ("impostor", None):
        issue(file, "api.test", issuer)
    following = [context_of("renewed"), context_of("impostor")]

    def replace_server(handler):
        handler.server.tls = following.pop(0)
        handler.reply(b"")

    world.routes["/"] = replace_server
    with world.serving(PORT, Web, tls=context_of("first")):
        statuses = run(f"status https://api.test:{PORT}/;" * 3, trusted="trusted")
    assert (statuses, len(world.requests)) == ("200 200 502 ", 2)


@pytest.mark.parametrize(("minutes", "resumes"), [(5, False), (60, True)])
def test_session_does_not_outlast_a_certificate(run, world, resumed, minutes, resumes):
    Path("trusted").write_text(issue("root", "root", lasts=timedelta(minutes=minutes)))
    issue("server", "api.test", "root")
    with world.serving(PORT, Web, tls=context_of("server")):
        run(f"status https://api.test:{PORT}/note;" * 2, trusted="trusted")
    assert resumed == [False, resumes]


def test_guest_can_resume_and_still_has_its_secret_put_in(run, world):
    Path("client.py").write_text("""
import os, select, socket, ssl
for version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
    context, session = ssl.create_default_context(), None
    context.maximum_version = version
    for _ in range(2):
        plain = socket.create_connection(("api.test", 443))
        with context.wrap_socket(plain, server_hostname="api.test", session=session) as s:
            assert not select.select([s], [], [], 0.2)[0], "a ticket came before the first answer"
            s.sendall(f"GET / HTTP/1.0\\r\\nX-Key: {os.environ['KEY']}\\r\\n\\r\\n".encode())
            print(s.makefile().read().split()[-1], s.session_reused)
            session = s.session
""")
    assert run("python3 client.py", "--in=client.py") == "hello False\nhello True\n" * 2
    assert [request.headers["X-Key"] for request in world.requests] == [CANARY] * 4


def test_bundle_is_read_as_openssl_reads_it(run, world):
    system = Path("/etc/ssl/certs/ca-certificates.crt").read_text()
    root, namesake = issue("root", "root"), issue("namesake", "root")
    middle = issue("middle", "middle", "root")
    issue("server", "api.test", "middle")
    for mark in "trust", "reject":
        openssl(f"x509 -in root.pem -add{mark} serverAuth -out {mark}.pem")
    damaged = "-----BEGIN CERTIFICATE-----\nMIIBAAAA\n-----END CERTIFICATE-----\n"
    cases = {
        "among many": (system + root + middle, "200 "),
        "beside a namesake": (namesake + middle + root, "200 "),
        "saved on Windows": (
            "\ufeff" + (root + "# a note\n" + middle).replace("\n", "\r\n"),
            "200 ",
        ),
        "after other things": (damaged + Path("root.key").read_text() + root + middle, "200 "),
        "marked as trusted": (middle + Path("trust.pem").read_text(), "200 "),
        "marked as distrusted": (middle + Path("reject.pem").read_text(), "502 "),
        "only a namesake": (system + namesake + middle, "502 "),
        "no root": (middle, "502 "),
        "empty": ("", "502 "),
    }
    with world.serving(PORT, Web, tls=context_of("server")):
        for name, (bundle, status) in cases.items():
            Path("trusted").write_text(bundle)
            assert run(f"status https://api.test:{PORT}/", trusted="trusted") == status, name
    assert len(world.requests) == 5
