"""A server that ends TLS itself, with the operator's certificate or a local authority."""

import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from harness import PATIENCE, children_of, policy_file, third_party, wait_until
from websockets.sync.client import connect

DOMAIN = "preview.test"
FILES = ("--certificate=server.crt", "--key=server.key", f"--domain={DOMAIN}")
APP = r"""
import base64, hashlib, http.server, os, time
class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            digest = hashlib.sha1((key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode()).digest()
            self.wfile.write(
                b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                b"Sec-WebSocket-Accept: %s\r\n\r\n" % base64.b64encode(digest))
            size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
            text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
            self.wfile.write(bytes([0x81, size]) + text.upper())
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            self.wfile.write(self.headers["X-Forwarded-Proto"].encode() + b"\n")
            while self.path == "/stream" and not os.path.exists("/tmp/go"):
                time.sleep(0.05)
            self.wfile.write(b"end\n")
        self.close_connection = True
server = http.server.ThreadingHTTPServer(("", 8000), App)
if os.fork() == 0:
    server.serve_forever()
"""
START_APP = "python3 app.py >/dev/null 2>&1"
# Each in a process of its own, since an SDK reads what to trust only once.
PYTHON_CLIENT = f"""
import json, sys, httpx, requests
from e2b_code_interpreter import Sandbox
sandbox = Sandbox.create(request_timeout={PATIENCE})
assert sandbox.run_code("1 + 1").text == "2"
sandbox.files.write("app.py", sys.argv[1])
sandbox.commands.run({START_APP!r})
for client in httpx, requests:
    assert client.get(sandbox.download_url("app.py")).text == sys.argv[1]
print(sandbox.get_host(8000))
"""
NODE_CLIENT = f"""
const {{ Sandbox }} = await import('e2b')
const sandbox = await Sandbox.create('base', {{ requestTimeoutMs: {PATIENCE * 1000} }})
await sandbox.files.write('app.py', process.argv[1])
await sandbox.commands.run({START_APP!r})
console.log(sandbox.getHost(8000))
"""


def output(*words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def dial(service, name, authority=None):
    """By the strict rules that are Python's default from 3.13, and without asking the DNS."""
    context = ssl.create_default_context(cafile=authority or service.env["CLOCHE_AUTHORITY"])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    plain = socket.create_connection(("127.0.0.1", service.port), PATIENCE)
    return context.wrap_socket(plain, server_hostname=name.split(":")[0])


def ask(service, host, path, body=None, **headers):
    connection = http.client.HTTPConnection(host)
    connection.sock = dial(service, host)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    return connection.getresponse()


def shown(service, name, authority=None):
    with dial(service, name, authority) as connection:
        return x509.load_der_x509_certificate(connection.getpeercert(True))


def issue(name, issuer=None, days=(-1, 30), is_authority=False):
    """A key and its certificate, which signs itself if there is no issuer."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer, signer_name = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    start, end = (datetime.now(UTC) + timedelta(days=count) for count in days)
    draft = x509.CertificateBuilder(
        signer_name, subject, key.public_key(), x509.random_serial_number(), start, end
    )
    for extension, is_critical in [
        (x509.BasicConstraints(is_authority, None), True),
        (x509.KeyUsage(True, *[False] * 4, is_authority, *[False] * 3), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
        (x509.SubjectAlternativeName([x509.DNSName(name)]), False),
    ]:
        draft = draft.add_extension(extension, is_critical)
    return key, draft.sign(signer, hashes.SHA256())


def pem(*pairs):
    return b"".join(certificate.public_bytes(Encoding.PEM) for _, certificate in pairs)


def key_pem(pair, encryption=None):
    encryption = encryption or serialization.NoEncryption()
    return pair[0].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption)


def save(pair, *others):
    Path("server.crt").write_bytes(pem(pair, *others))
    Path("server.key").write_bytes(key_pem(pair))


def certificates_in(path):
    return set(Path(path).read_text().split("-----")[2::4])


def test_both_sdks_and_curl_reach_previews_by_the_local_authority(serve, gvisor):
    service = serve(gvisor, "--local-authority")
    assert service.url == f"https://127.0.0.1:{service.port}"
    node = third_party("node")
    Path("node_modules").symlink_to(node.parents[1] / "sdk/node_modules")
    for host in (
        output(sys.executable, "-c", PYTHON_CLIENT, APP),
        output(node, "--input-type=module", "-e", NODE_CLIENT, APP),
    ):
        assert host.endswith(f".cloche.localhost:{service.port}")
        forged = "X-Forwarded-Proto: http"
        assert output("curl", "-sS", "-H", forged, "https://" + host).split() == ["https", "end"]

    sandbox = host[len("8000-") :].split(".")[0]
    with connect(f"ws://{host}", sock=dial(service, host), close_timeout=0) as websocket:
        websocket.send("hello")
        assert websocket.recv(PATIENCE) == "HELLO"
    with ask(service, host, "/stream") as stream:
        assert stream.readline() == b"https\n"
        service.output("exec", sandbox, "touch", "/tmp/go")
        assert stream.read() == b"end\n"

    key = {"X_API_Key": service.env["E2B_API_KEY"], "Content_Type": "application/json"}
    order = {"templateID": "base", "network": {"allowPublicTraffic": False}}
    made = json.load(ask(service, "localhost", "/v2/sandboxes", order, **key))
    service.output(
        "exec", made["sandboxID"], "sh", "-c", f'printf %s "$0" > app.py; {START_APP}', APP
    )
    private = f"8000-{made['sandboxID']}.{made['domain']}"
    token = {"E2B_Traffic_Access_Token": made["trafficAccessToken"]}
    assert [ask(service, private, "/", **each).status for each in ({}, token)] == [403, 200]
    offer = json.load(ask(service, "localhost", "/templates/a/files/b", **key))
    assert offer["url"].startswith("https://")


@pytest.mark.quick
def test_plain_http_is_told_and_slow_clients_hold_nobody_up(serve, container):
    service = serve(container, "--local-authority")
    for body in None, b"x" * (8 << 20):
        status, answer = service.request("POST", "/sandboxes", body)
        assert status == 400 and "https://" in answer["message"]
    with ExitStack() as stack:
        for start in [b"", b"\x16\x03\x01", b"GET"] * 20:
            slow = stack.enter_context(socket.create_connection(("127.0.0.1", service.port)))
            slow.sendall(start)
        began = time.monotonic()
        assert ask(service, "localhost", "/healthz").status == 200
        assert time.monotonic() - began < 4  # they are given 5 s or more


def test_no_sandbox_reaches_the_port(container, world, serve):
    ceiling = policy_file(allow=["own.test:*"], resolve={"own.test": "127.0.0.1"})
    flags = ceiling, "--allow=*:*", "--local-authority"
    service = serve(world.host(container), *flags, inside=world.inside)
    sandbox = service.output("create", "base")
    fetch = "curl -so /dev/null -w '%{http_code} '"
    script = f"{fetch} own.test; {fetch} -k https://own.test:{service.port}/healthz; true"
    assert service.output("exec", sandbox, "sh", "-c", script) == "200 000"


def test_local_authority_lasts_is_limited_and_renews(serve, container):
    service = serve(container, "--local-authority", f"--domain={DOMAIN}")
    assert service.env["E2B_DOMAIN"] == f"{DOMAIN}:{service.port}"
    name, path = f"8000-a.{DOMAIN}", service.home / f"https-v1/{DOMAIN}.pem"
    stored = path.read_bytes()
    own = serialization.load_pem_private_key(stored, None), x509.load_pem_x509_certificate(stored)
    assert path.stat().st_mode & 0o777 == 0o600
    assert Path(service.env["CLOCHE_AUTHORITY"]).read_bytes() == pem(own)
    (api,) = children_of(service.process.pid, "cloche-api")
    assert not Path(f"/proc/{api}/root{path}").exists()
    assert Path(f"/proc/{api}/root{service.home}/state.db").exists()

    def verdict(other):
        Path("other.crt").write_bytes(pem(issue(other, own)))
        words = ["openssl", "verify", "-CAfile", service.env["CLOCHE_AUTHORITY"], "other.crt"]
        return subprocess.run(words, capture_output=True, text=True).stderr

    assert verdict(name) == "" and "permitted subtree violation" in verdict("example.com")

    first = shown(service, name)
    assert first.not_valid_after_utc - first.not_valid_before_utc < timedelta(days=398)
    path.touch()  # which has the effect of a new day
    wait_until(lambda: shown(service, name) != first, "a new certificate")
    service.stop()
    service.start()
    assert shown(service, name).issuer == own[1].subject and path.read_bytes() == stored


def test_env_adds_to_what_is_trusted(serve, container, monkeypatch):
    for name in "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    company = issue("company.test", is_authority=True)
    Path("company.pem").write_bytes(key_pem(company) + pem(company))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", os.path.abspath("company.pem"))
    service = serve(container, "--local-authority")
    own = certificates_in(service.env["CLOCHE_AUTHORITY"])
    public = certificates_in("/etc/ssl/certs/ca-certificates.crt")
    for name in "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE":
        assert certificates_in(service.env[name]) == public | own
    extra = Path(service.env["NODE_EXTRA_CA_CERTS"]).read_bytes()
    assert extra == pem(company) + Path(service.env["CLOCHE_AUTHORITY"]).read_bytes()
    assert service.output("env").splitlines()[4:] == [
        f"export {name}={value}" for name, value in [*service.env.items()][4:]
    ]

    # The shell that ran sudo cannot enter the state folder.
    script = """mount -t tmpfs -o mode=755 none /var/cache; umask 077
        eval "$(SUDO_UID=65534 "$@")"; cd /
        setpriv --reuid=65534 --regid=65534 --clear-groups curl -sS "$E2B_API_URL/healthz" """
    done = service.cloche.command("env", wrapper=["unshare", "--mount", "sh", "-ec", script, "-"])
    assert (done.stdout, done.stderr) == (b'{"status":"ok"}', b"")

    service.stop()
    service.flags = []
    service.start()
    assert len(service.output("env").splitlines()) == 4


def test_own_certificate_is_served_and_replaced(serve, container):
    root = issue("root.test", is_authority=True)
    middle = issue("middle.test", root, is_authority=True)
    first, second = (issue(f"*.{DOMAIN}", middle) for _ in range(2))
    Path("root.crt").write_bytes(pem(root))
    saved = (b"\xef\xbb\xbf" + pem(each).replace(b"\n", b"\r\n") for each in (first, middle))
    Path("server.crt").write_bytes(b"\r\n".join(saved))
    Path("server.key").write_text(key_pem(first).decode(), "utf-16", newline="\r\n")
    service = serve(container, *FILES, "--authority=root.crt")
    name = f"api.{DOMAIN}"
    assert service.url == f"https://{name}:{service.port}"
    assert ask(service, name, "/healthz").status == 200
    assert "clients" not in service.log.read_text()

    def await_complaint(words):
        wait_until(
            lambda: shown(service, name) == first[1] and words in service.log.read_text(), words
        )

    save(issue(name, middle), middle)
    await_complaint(f"is not for PORT-ID.{DOMAIN}")
    Path("server.crt").write_bytes(pem(second).strip() + pem(middle).strip())
    await_complaint("does not belong")
    Path("server.key").write_bytes(key_pem(second))
    wait_until(lambda: shown(service, name) == second[1], "the new certificate")


def test_certificate_that_expires_in_use_is_logged_and_can_be_renewed(serve, container):
    root = issue("root.test", is_authority=True)
    Path("root.crt").write_bytes(pem(root))
    save(issue(f"*.{DOMAIN}", root, days=(-1, timedelta(seconds=10) / timedelta(days=1))))
    service = serve(container, *FILES, "--authority=root.crt")

    def is_accepted():
        with suppress(ssl.SSLCertVerificationError):
            return shown(service, f"api.{DOMAIN}")

    wait_until(lambda: not is_accepted() and "expired" in service.log.read_text(), "the complaint")
    save(issue(f"*.{DOMAIN}", root))
    wait_until(is_accepted, "the new certificate")


def test_self_signed_certificate_is_trusted_and_its_gaps_are_named(serve, container):
    save(issue("localhost"))
    service = serve(container, *FILES[:2])
    assert service.url == f"https://localhost:{service.port}"
    assert (
        output(sys.executable, "-c", "import e2b; print(e2b.Sandbox.list().next_items())") == "[]"
    )
    assert "clients will refuse sandboxes' ports at PORT-ID.localhost" in service.log.read_text()


def test_bad_certificates_and_options_are_named(container, service_home):
    def refusal(*flags, listen="--listen=127.0.0.1:0"):
        words = ["serve", "--isolation=container", "--pool=base=0", listen, *flags]
        done = container.command(*words, env=os.environ | {"CLOCHE_HOME": str(service_home)})
        assert done.returncode == 125
        return done.stderr.decode()

    good, other = issue(f"*.{DOMAIN}"), issue("other.test", is_authority=True)
    locked = key_pem(good, serialization.BestAvailableEncryption(b"phrase"))
    for certificate, key, words in [
        (pem(good), key_pem(other), "server.key does not belong"),
        (pem(good), locked, "has a passphrase"),
        (pem(good), b"", "server.key has no private key"),
        (key_pem(good), pem(good), "server.crt has no certificate in PEM, but a key"),
        (good[1].public_bytes(Encoding.DER), key_pem(good), "server.crt is DER"),
        (pem(good, other)[:-100], key_pem(good), "damaged or cut short"),
        (pem(other), key_pem(other), f"is for other.test, and not for {DOMAIN}"),
    ]:
        Path("server.crt").write_bytes(certificate)
        Path("server.key").write_bytes(key)
        assert words in refusal(*FILES)
    for days, words in ((-9, -1), "expired at"), ((1, 9), "not valid until"):
        save(issue(f"*.{DOMAIN}", days=days))
        assert words in refusal(*FILES)

    save(good)
    Path("other.crt").write_bytes(pem(other))
    for flags, words in [
        ([*FILES, "--authority=other.crt"], "does not vouch for server.crt"),
        ([*FILES, "--key=missing"], "read missing: No such file"),
        ([*FILES, "--certificate=."], "Is a directory"),
        ([FILES[0]], "both --certificate and --key"),
        ([*FILES, "--local-authority"], "not both"),
        (["--local-authority", "--domain=localhost"], "a name with a dot"),
        (["--local-authority", "--cluster=file"], "public_certificate"),
    ]:
        assert words in refusal(*flags)
    assert "--listen" in refusal("--local-authority", listen="--ports=public")
    assert "--domain" in refusal("--local-authority", listen="--listen=127.0.0.2:0")
