"""A task's grant, and the sandboxes and sub-tasks beneath it."""

import json
from hashlib import sha256
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox
from harness import output_of, policy_file, signed

STATUS = "status() { curl -s -o /dev/null -w '%{http_code} ' \"$@\"; }; "
TO_BOTH = STATUS + "status http://other.test; status http://api.test/v1/a"


@pytest.fixture
def host(container, serve, world):
    """A server on the mock network."""
    return serve(world.host(container), inside=world.inside)


def task(service, *flags, **keys):
    return service.output("task", "create", "--prompt=p", policy_file(**keys), *flags)


def refusal(service, *words):
    done = service.cloche.command(*words)
    assert done.returncode == 125
    return done.stderr.decode()


def receipt(service, name):
    Path("receipt").write_text(service.output("task", "receipt", name))
    service.output("verify", "receipt")
    return signed("receipt")


def test_run_inherits_the_grant_and_can_only_narrow_it(host):
    name = task(host, allow=["other.test", {"host": "api.test", "paths": ["/v1"]}])
    script = TO_BOTH + "; status http://api.test/v2; status http://files.test"
    assert output_of(host.cloche.sh(script, f"--task={name}")) == "200 200 403 403 "
    narrowed = host.cloche.sh(script, f"--task={name}", "--allow=api.test")
    assert output_of(narrowed) == "403 200 403 403 "
    for flag in (
        "--allow=files.test",
        "--allow=*.test",
        "--allow=api.test:8080",
        "--cleared-host=api.test",
        "--trusted-host=api.test",
        "--resolve=api.test=10.9.0.5",
        "--secret=HOME@api.test",
        "--max-transfer=17G",
    ):
        assert "can only be narrowed" in host.cloche.sh("true", f"--task={name}", flag)["error"]
    assert len(receipt(host, name)["sandboxes"]) == 2


def test_run_gets_its_grant_s_secrets(host, world):
    name = task(host, "--allow=api.test", "--secret=KEY@api.test")
    script = 'curl -s -H "Authorization: Bearer $KEY" https://api.test'
    value = "canary-of-the-grant"
    assert output_of(host.cloche.sh(script, f"--task={name}", env={"KEY": value})) == "hello\n"
    assert world.requests[0].headers["Authorization"] == f"Bearer {value}"
    assert "canary" not in json.dumps(receipt(host, name))


def test_sub_task_narrows_and_spends_its_parent_s_budget(host):
    parent = task(host, allow=["api.test", "other.test"], max_sandboxes=2)
    child = task(host, f"--parent={parent}", allow=["api.test"], max_sandboxes=9)
    grandchild = task(host, f"--parent={child}")
    assert output_of(host.cloche.sh(TO_BOTH, f"--task={grandchild}")) == "403 200 "
    widening = ["task", "create", "--prompt=p", f"--parent={child}", "--allow=other.test"]
    assert "can only be narrowed" in refusal(host, *widening)
    host.output("create", f"--task={parent}")
    assert "max_sandboxes of 2" in refusal(host, "create", f"--task={child}")
    assert "max_sandboxes of 2" in host.cloche.sh("true", f"--task={child}")["error"]


def test_e2b_client_names_its_task_in_metadata(host):
    grant = {"allow": ["api.test", "other.test"]}
    status, created = host.request("POST", "/cloche/v1/tasks", {"prompt": "p", "grant": grant})
    metadata = {"cloche_task": created["taskID"]}

    def create(**body):
        status, answer = host.request("POST", "/sandboxes", {"metadata": metadata, **body})
        return answer["sandboxID"] if status == 201 else status

    def statuses(sandbox):
        return host.output("exec", sandbox, "bash", "-c", TO_BOTH)

    assert (status, statuses(create())) == (201, "200 200")
    assert statuses(create(allow_internet_access=False)) == "403 403"
    narrow = create(network={"allowOut": ["api.test"]})
    assert statuses(narrow) == "403 200"
    assert create(network={"allowOut": ["files.test"]}) == 403
    path = f"/sandboxes/{narrow}/network"
    assert host.request("PUT", path, {"allowOut": ["0.0.0.0/0"]})[0] == 403
    assert statuses(narrow) == "403 200"
    assert host.request("PUT", path, {"allowOut": ["other.test"]})[0] == 204
    assert statuses(narrow) == "200 403"
    assert create(metadata={"cloche_task": "0" * 16}) == 400
    assert create(metadata={"cloche-task": created["taskID"]}) == 400


def test_key_gets_no_more_through_a_task(host):
    def create(**grant):
        return host.request("POST", "/cloche/v1/tasks", {"prompt": "p", "grant": grant})

    assert create(secrets=[{"name": "K", "host": "api.test", "file": "/etc/passwd"}])[0] == 403
    assert create(resolve={"api.test": "10.9.0.5"})[0] == 403
    assert create(alow=["api.test"])[0] == 400
    script = STATUS + "status http://10.9.0.5"
    for name, expected in (
        (create(allow=["10.9.0.5"])[1]["taskID"], "403"),
        (task(host, allow=["10.9.0.5"]), "200"),
    ):
        sandbox = host.output("create", f"--task={name}")
        assert host.output("exec", sandbox, "bash", "-c", script) == expected

    stranger = {"X_API_Key": host.output("key", "create", "stranger")}
    for method, path, body in (
        ("GET", f"/cloche/v1/tasks/{name}/receipt", None),
        ("POST", f"/cloche/v1/tasks/{name}/reads", {"source": "s"}),
        ("POST", "/cloche/v1/tasks", {"prompt": "p", "parent": name}),
        ("POST", "/sandboxes", {"metadata": {"cloche_task": name}}),
    ):
        assert "not found" in host.request(method, path, body, **stranger)[1]["message"]
        assert host.request(method, path, body)[0] in (200, 201)
    assert host.request("GET", "/cloche/v1/tasks", **stranger) == (200, [])


def test_what_the_agent_has_read_goes_with_its_commands(host):
    name = task(host, allow=["api.test", "other.test"], cleared_hosts=["api.test"])
    sandbox = host.output("create", f"--task={name}")
    snapshot = host.output("snapshot", sandbox)
    assert host.output("exec", sandbox, "bash", "-c", TO_BOTH) == "200 200"
    read = {"source": "inbox", "labels": ["private"]}
    assert host.request("POST", f"/cloche/v1/tasks/{name}/reads", read)[0] == 201
    assert host.output("exec", sandbox, "bash", "-c", TO_BOTH) == "403 200"
    host.output("rollback", sandbox, snapshot)
    assert host.output("exec", sandbox, "bash", "-c", TO_BOTH) == "403 200"
    assert output_of(host.cloche.sh(TO_BOTH, f"--task={name}")) == "403 200 "


def test_snapshot_stays_in_its_task(host):
    name, other = task(host, allow=["api.test"]), task(host, allow=["other.test"])
    snapshot = host.output("snapshot", host.output("create", f"--task={name}"))
    assert host.output("exec", host.output("create", snapshot), "bash", "-c", TO_BOTH) == "403 200"
    assert "narrowed" in refusal(host, "create", "--allow=other.test", snapshot)
    assert "belongs to the task" in refusal(host, "create", f"--task={other}", snapshot)
    assert "belongs to the task" in refusal(host, "rollback", host.output("create"), snapshot)
    host.output("create", f"--task={task(host, f'--parent={name}')}", snapshot)


def test_removing_a_task_stops_its_sandboxes_work(host, world):
    name = task(host, allow=["api.test"])
    sandbox = host.output("create", f"--task={name}")
    script = STATUS + "status http://api.test; echo; while curl -s http://api.test; do :; done"
    with host.cloche.background("exec", sandbox, "bash", "-c", script) as process:
        assert process.stdout.readline() == b"200 \n"
        assert host.request("DELETE", f"/cloche/v1/tasks/{name}")[0] == 403
        host.output("task", "rm", name)
        process.communicate(timeout=30)
    assert "has been removed" in refusal(host, "exec", sandbox, "true")
    assert name not in host.output("task", "ls")


def test_receipt_of_a_long_lived_task(saving_service):
    service = saving_service
    name = task(service)
    metadata = {"cloche_task": name}
    template = "base" if service.isolation == "microvm" else "code-interpreter-v1"
    sandbox = Sandbox.create(template, metadata=metadata, **service.patient)
    sandbox.files.write_files(
        [{"path": "a.csv", "data": "1,2"}, {"path": "b", "data": "x" * 99999}]
    )
    sandbox.files.write("c", "zipped", gzip=True, metadata={"cloche_labels": "trusted"})
    sandbox.commands.run("cat a.csv c > out", envs={"PASSWORD": "canary"})
    if template != "base":
        assert sandbox.run_code("6 * 7").text == "42"
    fork = service.output("fork", sandbox.sandbox_id)
    service.output("rm", sandbox.sandbox_id)
    service.output("cp", f"{fork}:out", "out")

    def files(entries):
        return [(item["path"], item["sha256"], item["labels"]) for item in entries]

    def digest(text):
        return sha256(text.encode()).hexdigest()

    record = receipt(service, name)
    assert files(record["inputs"]) == [
        ("a.csv", digest("1,2"), ["untrusted"]),
        ("b", digest("x" * 99999), ["untrusted"]),
        ("c", digest("zipped"), ["trusted"]),
    ]
    assert files(record["artifacts"]) == [("out", digest("1,2zipped"), ["untrusted"])]
    assert record["commands"][0]["argv"][-1] == "cat a.csv c > out"
    assert template == "base" or record["commands"][2]["code"] == "6 * 7"
    assert "canary" not in json.dumps(record)
    first, second, killed = record["sandboxes"]
    assert (first["isolation"], len(first["image"])) == (service.isolation, 64)
    assert (second["sandbox"], second["from"]) == (fork, {"sandbox": sandbox.sandbox_id})
    assert (killed["sandbox"], killed["change"]) == (sandbox.sandbox_id, "killed")
    assert "long-lived" in refusal(service, "replay", "receipt")


def test_log_has_no_digest_that_would_give_a_keystroke_or_a_variable_away(container, serve):
    service = serve(container)
    name = task(service)
    sandbox = Sandbox.create("base", metadata={"cloche_task": name})
    reader = sandbox.commands.run("head -c 1", background=True, stdin=True)
    sandbox.commands.send_stdin(reader.pid, "7")
    sandbox.commands.run("true", envs={"PIN": "7"})
    commands = [each for each in receipt(service, name)["commands"] if "route" in each]
    assert [(each["route"].split("/")[-1], "sha256" in each) for each in commands] == [
        ("Start", True),
        ("Start", False),
    ]
