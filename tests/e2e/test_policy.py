"""Policy files and `cloche policy check`, which opens no socket."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from harness import ROOT, output_of, policy_file

pytestmark = pytest.mark.quick

SCHEMA = json.loads((ROOT / "docs/policy.schema.json").read_text())
EVERYTHING = ["--allow=*:*", "--allow=0.0.0.0/0:*", "--allow=[::/0]:*"]


def check(cloche, *words):
    done = cloche.command("policy", "check", *words, wrapper=["unshare", "--net"])
    return done.returncode, (done.stdout + done.stderr).decode()


def test_decision_is_explained(container):
    assert check(container, "--allow", "*.example.test", "https://api.example.test/v1") == (
        0,
        "allowed api.example.test:443: the rule '*.example.test' allows it, "
        "unless it resolves to a private address\n",
    )
    assert check(container, "db.test:5432", "--allow", "db.test") == (
        1,
        "denied db.test:5432: no rule in the sandbox's policy allows it\n"
        "to allow it: --allow db.test:5432\n",
    )
    status, text = check(
        container, "--allow=db.test", "--address=10.0.0.5", "--json", "http://db.test"
    )
    assert (status, json.loads(text)["flag"]) == (1, "--resolve db.test=10.0.0.5")
    ceiling = policy_file(allow=[{"host": "db.test", "methods": ["GET"]}]).replace(
        "--policy", "--ceiling"
    )
    assert [
        check(container, ceiling, "--allow=db.test", f"--method={m}", "http://db.test")[0]
        for m in ("GET", "PUT")
    ] == [0, 1]


@pytest.mark.parametrize(
    "host",
    [
        "169.254.169.254",
        "2852039166",
        "0xa9fea9fe",
        "0251.0376.0251.0376",
        "[::ffff:a9fe:a9fe]",
        "[64:ff9b::a9fe:a9fe]",
        "[fd00:ec2::254]",
        "168.63.129.16",
        "Metadata.Google.Internal.",
        "pinned.test",
    ],
)
def test_no_option_opens_a_metadata_address(container, host):
    rules = [
        *EVERYTHING,
        "--allow=169.254.169.254",
        "--allow=fc00::/7",
        "--resolve=pinned.test=169.254.169.254",
    ]
    status, text = check(container, *rules, f"http://{host}/latest")
    assert (status, "which no rule opens" in text) == (1, True)
    assert check(container, *rules, "http://168.63.129.17/latest")[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_as_people_write_it(container, encoding):
    rules = [
        "API.Example.Test.",
        " https://Pasted.test/ ",
        "bücher.test",
        "http://plain.test:8080/",
    ]
    text = json.dumps({"version": 1, "allow": rules}, indent=2, ensure_ascii=False)
    Path("p.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    allowed = [
        "http://api.example.test",
        "https://pasted.test/x",
        "https://xn--bcher-kva.test",
        "https://BÜCHER.test",
        "plain.test:8080",
    ]
    refused = [
        "http://pasted.test",
        "https://bucher.test",
        "http://plain.test",
        "https://api.example.test@evil.test",
        "https://[pasted.test]",
    ]
    assert [check(container, "--policy=p.json", url)[0] for url in allowed + refused] == [0] * 5 + [
        1
    ] * 5


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('"alow": []', "2:2: alow: this key is unknown"),
        ('"allow": "a.test"', "2:2: allow: write a list"),
        (
            '"allow": ["a.test", {"host": "b.test", "method": ["GET"]}]',
            "2:41: allow[1].method: this key is unknown",
        ),
        (
            '"allow": ["https://a.test/path"]',
            "2:12: allow[0]: the rule 'https://a.test/path': a path here is ambiguous",
        ),
        ('"allow": ["10.0.0.1/8"]', "10.0.0.0/8 for the range"),
        ('"allow": [".a.test"]', "*.a.test for those beneath it"),
        ('"allow": ["*a.test"]', "a wildcard is a whole first label"),
        ('"allow": ["010.0.0.1"]', "is ambiguous"),
        ('"allow": [{"host": "a.test", "paths": []}]', "an empty list is ambiguous"),
        ('"allow": [], "allow": ["*"]', "duplicate object key"),
        ('"allow": ["a.test",]', "2:21: it is not valid JSON"),
        ('"memory": "lots"', "2:2: memory: "),
        ('"writable": "no"', "2:2: writable: write true or false"),
        ('"code": "x.py"', "this key is unknown"),
        ('"secrets": [{"name": "K", "host": "*"}]', "secrets[0].host: a secret is for one host"),
    ],
)
def test_fault_is_an_error_with_its_position(container, text, complaint):
    Path("p.json").write_text('{"version": 1,\n ' + text + "}")
    status, message = check(container, "--policy=p.json", "http://a.test")
    assert (status, "p.json:" in message, complaint in message) == (125, True, True)
    assert complaint in container.sh("true", "--policy=p.json")["error"]


@pytest.mark.parametrize("text", ["", "[]", "null", "{}", '{"version": 2}', '{"version": "1"}'])
def test_file_without_our_version_starts_nothing(container, text):
    Path("p.json").write_text(text)
    assert container.run("--policy=p.json", "--", "true").returncode == 125
    assert container.command("serve", "--isolation=container", "--policy=p.json").returncode == 125


def test_server_refuses_what_a_ceiling_cannot_hold(container):
    for keys in {"memory": "1G"}, {"secrets": "K"}:
        done = container.command("serve", "--isolation=container", policy_file(**keys))
        assert (done.returncode, f": {next(iter(keys))}: ".encode() in done.stderr) == (125, True)


def test_file_holds_every_option_and_flags_win(container):
    Path("data").write_text("in ")
    keys = {
        "isolation": "gvisor",
        "in": ["data"],
        "out": "results",
        "env": {"A": "file", "B": "file"},
        "writable": True,
        "cpus": 0.5,
        "max_output": 16,
        "timeout": "30s",
    }
    jsonschema.validate({"version": 1, **keys}, SCHEMA)
    result = container.sh(
        "cat data; echo $A $B $USER and more; touch made", "--env=B=flag", policy_file(**keys)
    )
    assert (output_of(result), result["isolation"], Path("results/made").exists()) == (
        "in file flag roo",
        "container",
        True,
    )


def test_schema_has_the_same_keys_as_the_program(container):
    options = re.findall(
        r"^  --([a-z-]+)", container.command("run", "--help").stdout.decode(), re.M
    )
    keys = {re.sub("(secret|_host)$", r"\1s", name.replace("-", "_")) for name in options}
    others = {"$schema", "version", "tools", "max_calls", "max_sandboxes"}
    assert set(SCHEMA["properties"]) == keys - {"code", "json", "policy", "ask"} | others


def test_documented_policies_are_valid(container):
    examples = re.findall(
        r'```json\n(\{\s*"version".*?)```', (ROOT / "docs/network.md").read_text(), re.S
    )
    assert examples
    for text in examples:
        jsonschema.validate(json.loads(text), SCHEMA)
        Path("p.json").write_text(text)
        assert check(container, "--policy=p.json", "http://unlisted.test")[0] == 1
