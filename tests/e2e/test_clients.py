"""Real clients, unmodified and with no proxy settings, against real or local servers."""

import importlib.util
import json
import re
import shutil
import subprocess
import zipfile
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import pytest
from harness import ROOT, output_of, policy_file, third_party, wait_until
from world import PRIVATE

CANARY = "canary-4f1d9c27be80a653"
LOGIN = "Basic " + b64encode(f"me:{CANARY}".encode()).decode()
SECRET = ["--allow=files.test", "--secret=KEY@files.test"]


def portable(program):
    """Flags that copy in a program with its libraries, and the command that runs it."""
    folder = Path(program.name + "-files")
    folder.mkdir()
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    for path in [program, *re.findall(r"(/\S+) \(0x", listing)]:
        shutil.copy(path, folder)
    (loader,) = folder.glob("ld-*")
    return ["--in", folder], f"{loader} --library-path {folder} {folder / program.name}"


def test_pip_install(cloche, world):
    index = world.www / "simple/greeter"
    index.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / "greeter-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeter.py", "print('installed')")
        wheel.writestr(
            "greeter-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n"
        )
        wheel.writestr("greeter-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("greeter-1.0.dist-info/RECORD", "")
    script = """pip install -q --disable-pip-version-check \
        -i "https://me:$KEY@files.test/www/simple" greeter && python3 -m greeter"""
    result = world.host(cloche).sh(
        script, *SECRET, f"--timeout={60 * cloche.slowdown}", env={"KEY": CANARY}
    )
    assert output_of(result) == "installed\n"
    assert {request.headers["Authorization"] for request in world.requests} == {LOGIN}


def test_git_clone(cloche, world):
    def backend(handler):
        if handler.headers["Authorization"] != LOGIN:
            handler.reply(b"", 401, WWW_Authenticate='Basic realm="git"')
            return
        flags = ["--advertise-refs"] if handler.command == "GET" else []
        pack = subprocess.run(
            ["git", "upload-pack", "--stateless-rpc", *flags, "origin"],
            input=handler.body,
            capture_output=True,
            check=True,
        ).stdout
        greeting = b"001e# service=git-upload-pack\n0000" if flags else b""
        handler.reply(
            greeting + pack,
            Content_Type=f"application/x-git-upload-pack-{'advertisement' if flags else 'result'}",
        )

    world.routes = {"/r/info/refs": backend, "/r/git-upload-pack": backend}
    setup = """git init -q origin && cd origin && echo cloned > f && git add f &&
        git -c user.name=test -c user.email=test@example.test commit -qm first"""
    subprocess.run(setup, shell=True, check=True)
    script = 'git clone -q "https://me:$KEY@files.test/r" && cat r/f'
    assert output_of(world.host(cloche).sh(script, *SECRET, env={"KEY": CANARY})) == "cloned\n"


def test_apt_install(cloche, world):
    Path("tree/DEBIAN").mkdir(parents=True)
    control = (
        "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n"
    )
    Path("tree/DEBIAN/control").write_text(control)
    Path("tree/greeting").write_text("from apt\n")
    subprocess.run(
        ["dpkg-deb", "--build", "tree", world.www / "greeter.deb"], check=True, capture_output=True
    )
    deb = (world.www / "greeter.deb").read_bytes()
    (world.www / "Packages").write_text(
        f"{control}Filename: greeter.deb\nSize: {len(deb)}\nSHA256: {sha256(deb).hexdigest()}\n"
    )
    script = """echo 'deb [trusted=yes] http://files.test/www /' > /etc/apt/sources.list
    { apt-get update && apt-get install -y greeter; } > log 2>&1 || cat log; cat /greeting"""
    result = world.host(cloche).sh(
        script, "--writable", "--allow=files.test", f"--timeout={60 * cloche.slowdown}"
    )
    assert output_of(result) == "from apt\n"


def test_node(cloche, world):
    source = """Promise.all([
        fetch("https://files.test/", {headers: {authorization: "Bearer " + process.env.KEY}}),
        fetch("http://six.test/")
    ].map(async answer => (await answer).text())).then(texts => console.log(texts.join("")))"""
    result = world.host(cloche).sh(
        f"node -e '{source}'",
        "--template=python",
        *SECRET,
        "--allow=six.test",
        env={"KEY": CANARY},
    )
    assert output_of(result) == "hello\nhello\n\n"
    assert f"Bearer {CANARY}" in [request.headers["Authorization"] for request in world.requests]


def mounted_programs():
    return f"--mount={third_party('java').parents[1]}:/opt/programs"


JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;
class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url))
                .header("Authorization", "Bearer " + System.getenv("KEY")).build();
            try {
                System.out.print(HttpClient.newHttpClient()
                    .send(request, HttpResponse.BodyHandlers.ofString()).body());
            } catch (javax.net.ssl.SSLHandshakeException error) {
                System.out.println("distrusted");
            }
        }
        System.out.println(System.getProperty("own"));
    }
}
"""


def test_java(gvisor, world):
    """It trusts the proxy and all that the system does, and keeps the user's own options."""
    Path("Fetch.java").write_text(JAVA_CLIENT)
    subprocess.run([third_party("javac"), "Fetch.java"], check=True)
    script = """export PATH=/opt/programs/bin:$PATH
    java Fetch https://files.test/ https://api.test/
    keytool -list -storepass changeit -keystore /dev/shm/.cloche-cacerts | grep -c trustedCertEntry
    grep -c BEGIN "$SSL_CERT_FILE"
    """
    flags = [mounted_programs(), "--in=Fetch.class", "--env=JAVA_TOOL_OPTIONS=-Down=kept"]
    result = world.host(gvisor).sh(
        script, *flags, *SECRET, "--allow=api.test", "--timeout=120", env={"KEY": CANARY}
    )
    *said, in_store, in_bundle = result["stdout"].split()
    assert said == ["hello", "distrusted", "kept"]  # the guest does not know the mocks' authority
    assert int(in_store) == int(in_bundle) > 100
    assert [request.headers["Authorization"] for request in world.requests] == [f"Bearer {CANARY}"]


def test_deno(gvisor, world):
    source = """const headers = {authorization: "Bearer " + Deno.env.get("KEY")};
        console.log(await (await fetch("https://files.test/", {headers})).text())"""
    result = world.host(gvisor).sh(
        f"/opt/programs/bin/deno eval '{source}'",
        mounted_programs(),
        "--env=DENO_NO_UPDATE_CHECK=1",
        *SECRET,
        env={"KEY": CANARY},
    )
    assert output_of(result) == "hello\n\n"
    assert [request.headers["Authorization"] for request in world.requests] == [f"Bearer {CANARY}"]


def test_fetch_tools_guards_pass_public_names_and_no_others(cloche, world):
    """Such a tool looks the name up, vets the address, and then connects to that address."""
    source = """
import http.client, ipaddress, socket, sys
for name in sys.argv[1:]:
    address = socket.gethostbyname(name)
    server = http.client.HTTPConnection(address)
    server.request("GET", "/", headers={"Host": name})
    print(address, ipaddress.ip_address(address).is_global, server.getresponse().status)
"""
    world.zone["wiki.internal"] = world.zone["wiki"] = [PRIVATE]
    names = ["api.test", "pinned.test", "wiki.internal", "wiki"]
    flags = ["--allow=*", "--allow=10.9.0.0/16", f"--resolve=pinned.test={PRIVATE}"]
    result = world.host(cloche).json(*flags, "--", "python3", "-c", source, *names)
    addresses, verdicts, statuses = zip(
        *map(str.split, output_of(result).splitlines()), strict=True
    )
    assert (verdicts, set(statuses)) == (("True", "False", "False", "False"), {"200"})

    guard = "for (a of process.argv.slice(1)) console.log(require('ipaddr.js').parse(a).range())"
    node = third_party("node")
    ranges = subprocess.check_output(
        [node, "-e", guard, *addresses], cwd=node.parents[1] / "sdk", text=True
    )
    assert [name == "unicast" for name in ranges.split()] == [True, False, False, False]


@pytest.fixture(scope="module")
def postgres(shared_world, tmp_path_factory):
    programs, data = third_party("postgres").parent, tmp_path_factory.mktemp("postgres")
    script = f"""{programs}/initdb --no-sync -A trust -U test {data}
        echo "host all all all trust" >> {data}/pg_hba.conf
        exec {programs}/postgres -D {data} -h '*' -k '' -c dynamic_shared_memory_type=mmap"""
    # It refuses to run as root.
    apart = ["unshare", "--map-user=1", "--map-group=1", "--ipc", "--pid", "--kill-child"]
    with shared_world.running(*apart, "sh", "-ec", script):
        wait_until(lambda: shared_world.listens(5432), "PostgreSQL")
        yield


def test_postgresql(cloche, world, postgres):
    flags, psql = portable(third_party("psql"))
    script = f"""for h in api other; do
        {psql} -h $h.test -U test -Atc 'select 6 * 7' postgres 2>/dev/null; done; true"""
    result = world.host(cloche).sh(script, *flags, "--allow=api.test:5432")
    assert (output_of(result), [entry["target"] for entry in result["denied"]]) == (
        "42\n",
        ["other.test:5432"],
    )


KEYS = {"AWS_ACCESS_KEY_ID": "AKIATESTTESTTESTTEST", "AWS_SECRET_ACCESS_KEY": "canary" + "0" * 34}
S3_CLIENT = """
import boto3, botocore, os, sys
def client(url, **keys):
    return boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
def outcome(call):
    try:
        return call()
    except botocore.exceptions.ClientError as error:
        return error.response["ResponseMetadata"]["HTTPStatusCode"]
for url in sys.argv[1:]:
    s3, key, data = client(url), "a b/ü+%.txt", os.urandom(300000)
    outcome(lambda: s3.create_bucket(Bucket="bucket"))
    put = dict(Bucket="bucket", Key=key, Body=data, Metadata={"a": "b  c"})
    stranger = client(url, aws_access_key_id="theirs", aws_secret_access_key="theirs")
    print(outcome(lambda: bool(s3.put_object(**put))),
          outcome(lambda: s3.get_object(Bucket="bucket", Key=key)["Body"].read() == data),
          outcome(lambda: s3.list_objects_v2(Bucket="bucket", Prefix="a b/")["KeyCount"]),
          outcome(stranger.list_buckets))
print("canary" in str(os.environ))
"""


@pytest.fixture(scope="module")
def s3(shared_world, tmp_path_factory):
    """SeaweedFS, which checks signatures, on 8333 and with TLS on 8334."""
    folder = tmp_path_factory.mktemp("s3")
    credentials = {
        "accessKey": KEYS["AWS_ACCESS_KEY_ID"],
        "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"],
    }
    identity = {
        "name": "test",
        "credentials": [credentials],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    for name in "server.pem", "server.key":
        shutil.copy(shared_world.folder / name, folder)
    server = [ROOT / "deploy/trial/seaweedfs", third_party("weed"), folder, "-ip.bind=0.0.0.0"]
    tls = ["-s3.port.https=8334", "-s3.cert.file=/tmp/server.pem", "-s3.key.file=/tmp/server.key"]
    with shared_world.running(*server, "-master.volumeSizeLimitMB=8", *tls):
        wait_until(lambda: shared_world.listens(8334) and shared_world.listens(8333), "SeaweedFS")
        yield


@pytest.fixture(scope="module")
def boto3(tmp_path_factory):
    """Flags that give a task boto3, less the descriptions of other services."""
    folder = tmp_path_factory.mktemp("boto3") / "lib"

    def other_services(parent, names):
        is_data = Path(parent).name == "data"
        return [name for name in names if is_data and "." not in name and name not in ("s3", "sts")]

    for name in "boto3", "botocore", "dateutil", "jmespath", "s3transfer", "urllib3":
        shutil.copytree(
            Path(importlib.util.find_spec(name).origin).parent, folder / name, ignore=other_services
        )
    return ["--in", folder, "--env=PYTHONPATH=lib", "--env=AWS_EC2_METADATA_DISABLED=true"]


def test_boto3_reaches_a_bucket_with_no_key_inside(cloche, world, s3, boto3):
    urls = ["https://files.test:8334", "http://files.test:8333"]
    flags = [
        *boto3,
        "--allow=files.test:8333-8334",
        *(f"--secret=AWS_ACCESS_KEY_ID@{url}" for url in urls),
    ]
    result = world.host(cloche).json(
        *flags,
        f"--timeout={60 * cloche.slowdown}",
        "--",
        "python3",
        "-c",
        S3_CLIENT,
        *urls,
        env=KEYS,
    )
    assert output_of(result) == "True True 1 403\n" * 2 + "False\n"


def test_the_s3_server_checks_the_proxys_signature(container, world, s3, boto3):
    url = "https://files.test:8334"
    keys = {"Version": 1, "AccessKeyId": KEYS["AWS_ACCESS_KEY_ID"], "SecretAccessKey": "wrong"}
    secret = {"name": "AWS_ACCESS_KEY_ID", "host": url, "command": ["echo", json.dumps(keys)]}
    result = world.host(container).json(
        *boto3, policy_file(allow=[url], secrets=[secret]), "--", "python3", "-c", S3_CLIENT, url
    )
    assert output_of(result) == "403 403 403 403\nFalse\n"


def test_other_services_are_signed_as_botocore_would(container, world, boto3):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    source = """
import boto3, botocore.auth, botocore.awsrequest, urllib.request
url = "https://api.test/a%20b/c?b=%2F&a-b=1&a=2"
request = botocore.awsrequest.AWSRequest("POST", url, {"X-Thing": "1"}, b"body")
botocore.auth.SigV4Auth(boto3.Session().get_credentials(), "lambda", "eu-west-1").add_auth(request)
urllib.request.urlopen(urllib.request.Request(request.url, request.data, dict(request.headers)))
"""
    flags = [*boto3, "--allow=api.test", "--secret=AWS_ACCESS_KEY_ID@api.test"]
    output_of(
        world.host(container).python(
            source, *flags, env={**KEYS, "AWS_SESSION_TOKEN": "a-session-token"}
        )
    )
    (got,) = world.requests
    signed = {name: got.headers[name] for name in ("X-Thing", "X-Amz-Date", "X-Amz-Security-Token")}
    same = AWSRequest("POST", "https://api.test" + got.path, signed, got.body)
    same.context["timestamp"] = signed["X-Amz-Date"]
    signer = SigV4Auth(Credentials(*KEYS.values()), "lambda", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
    assert (
        got.headers["Authorization"].split("Signature=")[1],
        signed["X-Amz-Security-Token"],
    ) == (signature, "a-session-token")
