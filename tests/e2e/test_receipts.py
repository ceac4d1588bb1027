"""Receipts, their logs, and replays."""

import base64
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest
from harness import HOME, ROOT, output_of, policy_file, signed, third_party

SCRIPT = "cat data/a - > copy; echo done"
STORED = ROOT / "tests/stored/v1"


@pytest.fixture
def receipt(container):
    Path("data").mkdir()
    Path("data/a").write_text("one\n")
    Path("data/link").symlink_to("a")
    flags = ["--in=data", "--out=out", "--prompt=Copy it", "--receipt=receipt", "--env=A=1"]
    assert output_of(container.sh(SCRIPT, *flags, input=b"two\n")) == "done\n"
    return Path("receipt")


@pytest.fixture
def task(container):
    name = container.command("task", "create", "--prompt=p").stdout.decode().strip()
    yield name
    assert container.command("task", "rm", name).returncode == 0


def digest(data):
    return sha256(data).hexdigest()


def replay(cloche, *flags, **options):
    done = cloche.command("replay", "--json", "--env=A=1", *flags, "receipt", **options)
    differences = [item["about"] for item in json.loads(done.stdout)["differences"]]
    assert done.returncode == bool(differences)
    return differences


def test_receipt_is_an_in_toto_statement_that_openssl_verifies(container, receipt):
    envelope = json.loads(receipt.read_text())
    payload, kind = base64.b64decode(envelope["payload"]), envelope["payloadType"].encode()
    Path("signed").write_bytes(b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload))
    Path("signature").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))
    Path("key").write_bytes(container.command("key", "public").stdout)
    check = "openssl pkeyutl -verify -pubin -inkey key -rawin -in signed -sigfile signature"
    subprocess.run(check.split(), check=True, capture_output=True)

    statement = json.loads(payload)
    assert (kind, statement["_type"]) == (
        b"application/vnd.in-toto+json",
        "https://in-toto.io/Statement/v1",
    )
    assert statement["subject"][1:] == [
        {"name": "copy", "digest": {"sha256": digest(b"one\ntwo\n")}}
    ]
    record = statement["predicate"]
    assert record["sandboxes"][0]["image"] == (HOME / "templates/base").resolve().name
    assert {item["path"]: item["sha256"] for item in record["inputs"]} == {
        "data/a": digest(b"one\n"),
        "data/link": digest(b"a"),
        "-": digest(b"two\n"),
    }
    command, result = record["commands"]
    assert (command["argv"][-1], result["stdout"]["sha256"]) == (SCRIPT, digest(b"done\n"))
    timeline = container.command("log", receipt).stdout.decode()
    for words in '"Copy it"', "on container", 'input "data/a", 4 bytes', SCRIPT, 'artifact "copy"':
        assert words in timeline


def test_cosign_verifies_it_and_others_may_countersign(container, receipt):
    Path("key").write_bytes(container.command("key", "public").stdout)

    def cosign(artifact):
        flags = ["--key=key", "--signature=receipt", "--type=urn:cloche:receipt:v1"]
        command = [third_party("cosign"), "verify-blob-attestation", "--insecure-ignore-tlog"]
        return subprocess.run(
            ["unshare", "--net", *command, *flags, artifact],
            capture_output=True,
            env={**os.environ, "HOME": str(Path.cwd())},
        )

    assert b"Verified OK" in cosign("out/copy").stderr
    assert cosign("data/a").returncode != 0

    envelope = json.loads(receipt.read_text())
    (ours,) = envelope["signatures"]
    theirs = {"keyid": "SHA256:another", "sig": base64.b64encode(bytes(71)).decode(), "cert": ""}
    for signatures, status in ([theirs, ours], 0), ([{"sig": ours["sig"]}], 0), ([theirs], 1):
        receipt.write_text(json.dumps(envelope | {"signatures": signatures}, indent=2))
        assert container.command("verify", receipt).returncode == status


def test_variables_values_stay_out_and_replay_asks_for_them(container, task):
    flags = ["--env=PASSWORD=canary-1", policy_file(env={"OTHER": "canary-1"}), f"--task={task}"]
    assert output_of(container.sh("echo ${#PASSWORD} ${#OTHER}", *flags, "--receipt=r")) == "8 8\n"
    assert "canary" not in json.dumps(signed("r")) + (HOME / "tasks" / task / "log").read_text()
    variables = signed("r")["commands"][0]["variables"]
    proof = variables["PASSWORD"]
    assert proof["sha256"] == digest(f"{proof['salt']}canary-1".encode())
    assert proof["sha256"] != variables["OTHER"]["sha256"]

    def replayed(*flags):
        done = container.command("replay", "--env=OTHER=canary-1", *flags, "r")
        return done.returncode, (done.stdout + done.stderr).decode()

    assert replayed("--env=PASSWORD=canary-1") == (0, "nothing differs\n")
    status, said = replayed()
    assert (status, "give it with --env PASSWORD=VALUE" in said) == (125, True)
    status, said = replayed("--env=PASSWORD=wrong")
    assert (status, said.startswith("differs: variable PASSWORD")) == (1, True)


def test_any_edit_or_truncation_is_detected(container, receipt):
    whole = receipt.read_bytes()
    Path("key").write_bytes(container.command("key", "public").stdout)
    places = [*range(0, len(whole), 97), *range(0, 60, 7), *range(len(whole) - 190, len(whole), 5)]
    places += [whole.index(b'","signatures') - n for n in (1, 2, 3)] + [len(whole) - 7]
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    changed += [b"", whole[:-1], whole[: len(whole) // 2], whole[:-1] + b',"a":1}']
    changed += [whole[:100] + b"    " + whole[100:]]

    def verify(data):
        elsewhere = {"CLOCHE_HOME": "/proc/none"}
        return container.command("verify", "--key=key", "-", input=data, env=elsewhere).returncode

    assert (verify(whole), {verify(data) for data in changed}) == (0, {1})

    other = container.command("key", "public", env={"CLOCHE_HOME": str(Path("other").resolve())})
    Path("key").write_bytes(other.stdout)
    assert verify(whole) == 1
    for command in "log", "replay":
        assert container.command(command, "--key=key", receipt).returncode == 125


def test_log_is_a_chain_that_its_receipt_pins(container, task):
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda n: container.sh(f"echo {n}", f"--task={task}"), range(4)):
            output_of(result)
    Path("receipt").write_bytes(container.command("task", "receipt", task).stdout)
    log = HOME / "tasks" / task / "log"
    lines = log.read_bytes().splitlines(keepends=True)
    assert [json.loads(line)["previous"] for line in lines[1:]] == [
        digest(line.rstrip()) for line in lines[:-1]
    ]
    assert container.command("log", "--json", "receipt").stdout == b"".join(lines)

    def verify(*parts):
        log.write_bytes(b"".join(parts))
        return container.command("verify", f"--log={log}", "receipt").returncode

    last_edited = lines[-1].replace(b'"exit_code":0', b'"exit_code":1')
    assert (verify(*lines[:-1]), verify(*lines[:-1], last_edited)) == (1, 1)
    assert verify(*lines[:3], *lines[4:]) == 1
    for words in ["log", task], ["task", "receipt", task]:
        assert b"changed at or just before its line 4" in container.command(*words).stderr

    assert verify(*lines, b'{"event":"half of a li') == 0  # as after a crash
    output_of(container.sh("true", f"--task={task}"))
    assert container.command("log", task).returncode == 0
    assert container.command("verify", f"--log={log}", "receipt").returncode == 0


def test_run_that_fails_has_a_receipt_and_a_plain_one_leaves_no_log(container):
    tasks = container.command("task", "ls", "--json").stdout
    Path("big").write_bytes(bytes(3 << 20))
    failed = container.sh("true", "--in=big", "--disk=1M", "--receipt=receipt")
    assert signed("receipt")["other"][0]["error"] == failed["error"]
    assert container.sh("sleep 9", "--timeout=0.1", "--receipt=receipt")["exit_code"] == 124
    assert signed("receipt")["commands"][1]["ended_by"] == "timeout"
    assert "--receipt" in container.sh("true", "--receipt=missing/receipt")["error"]
    assert container.command("task", "ls", "--json").stdout == tasks


def test_full_log_closes_the_network(container, world):
    host = world.host(container)
    task = host.command("task", "create", "--prompt=p", "--allow=api.test").stdout.decode().strip()
    assert output_of(host.sh("curl -s http://api.test", f"--task={task}")) == "hello\n"
    log = HOME / "tasks" / task / "log"
    last = log.read_bytes().splitlines()[-1]
    filler = {"event": "filler", "seq": json.loads(last)["seq"] + 1, "previous": digest(last)}
    with log.open("a") as file:
        print(json.dumps(filler | {"text": "x" * (25 << 20)}), file=file)
    result = host.sh("curl -s http://api.test", f"--task={task}")
    assert (result["stdout"], len(world.requests)) == ("", 1)
    assert "log is nearly full" in result["denied"][0]["reason"]
    assert host.command("task", "rm", task).returncode == 0


def test_replay_says_what_differs(container, receipt):
    assert replay(container, input=b"two\n") == []
    assert replay(container, input=b"three\n") == ["input -", "artifact copy"]
    assert replay(container, "--isolation=gvisor", input=b"two\n") == ["isolation"]
    shutil.move("data", Path("moved").mkdir() or "moved")
    assert b"cannot read the input" in container.command("replay", "--env=A=1", receipt).stderr
    assert replay(container, "--inputs=moved", "--out=again", input=b"two\n") == []
    assert Path("again/copy").read_text() == "one\ntwo\n"
    Path("moved/data/a").write_text("changed\n")
    assert replay(container, "--inputs=moved", "--out=never") == ["input data/a"]
    assert not Path("never").exists()

    output_of(container.code("import os; print(os.urandom(9).hex())", "--receipt=receipt"))
    assert replay(container) == ["stdout"]


def test_replay_sends_requests_only_when_told_to(container, world):
    host = world.host(container)
    output_of(host.sh("curl -s http://api.test", "--allow=api.test", "--receipt=receipt"))
    assert b"--online" in host.command("replay", "receipt").stderr
    assert "network: deny api.test:80" in replay(host, "--offline")
    assert len(world.requests) == 1
    assert (replay(host, "--online"), len(world.requests)) == ([], 2)


def test_version_1_still_opens(container):
    home = {"CLOCHE_HOME": str(Path("home").resolve())}
    Path("home").mkdir(0o700)
    shutil.copytree(STORED / "tasks", "home/tasks")
    (log,) = Path("home/tasks").glob("*/log")
    words = ["verify", f"--key={STORED}/key.pem", f"--log={log}", STORED / "receipt.json"]
    assert container.command(*words).returncode == 0
    assert b"approved by the operator" in container.command("log", log.parent.name, env=home).stdout
    assert container.command("task", "receipt", log.parent.name, env=home).returncode == 0


def test_many_inputs_share_an_entry_and_can_be_replayed(container):
    Path("data").mkdir()
    for number in range(10050):
        Path("data", f"{number:05}").touch()
    assert output_of(container.sh("echo ran", "--in=data", "--receipt=receipt")) == "ran\n"
    *listed, rest = signed("receipt")["inputs"]
    assert (len(listed), rest["other_files"]) == (10000, 50)
    assert replay(container) == []
    Path("data/10049").write_text("changed")
    assert replay(container) == ["input data (other files, 1)"]
