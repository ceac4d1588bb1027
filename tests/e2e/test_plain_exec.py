"""POST /cloche/v1/sandboxes/ID/exec, and the API as a client with only curl meets it."""

import http.client
import json
import os
import re
import subprocess
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager

import pytest
from harness import PATIENCE, ROOT, wait_until
from own_logs import logged

pytestmark = pytest.mark.quick


@pytest.fixture
def plain(serve, container):
    return serve(container)


def create(service, **body):
    return service.request("POST", "/v2/sandboxes", body)[1]["sandboxID"]


def ask(service, sandbox, body, **headers):
    return service.request("POST", f"/cloche/v1/sandboxes/{sandbox}/exec", body, **headers)


def shell(service, sandbox, script, **more):
    status, answer = ask(service, sandbox, {"command": ["bash", "-c", script], **more})
    assert status == 200, answer
    return answer


@contextmanager
def sleeping(service, sandbox):
    with closing(http.client.HTTPConnection("127.0.0.1", service.port, PATIENCE)) as connection:
        body = json.dumps({"command": ["sleep", "600"], "timeout": 600})
        key = {"X-API-Key": service.env["E2B_API_KEY"]}
        connection.request("POST", f"/cloche/v1/sandboxes/{sandbox}/exec", body, key)
        wait_until(lambda: sleeps(service, sandbox), "the command")
        yield connection


def sleeps(service, sandbox):
    return shell(service, sandbox, "pgrep -x sleep")["exit_code"] == 0


def test_a_command_gets_what_it_is_given_and_is_logged(service):
    sandbox = create(service, envVars={"OWN": "the sandbox's"})
    script = r"id -un; pwd; echo $OWN $MORE; cat; printf '\377' >&2; exit 3"
    more = {"user": "root", "cwd": "/tmp", "env": {"MORE": "a-private-value"}, "stdin": "é\0"}
    answer = shell(service, sandbox, script, **more)
    assert answer.pop("timings_ms")["total"] > 0
    assert answer == {
        "exit_code": 3,
        "ended_by": "exit",
        "stdout": "root\n/tmp\nthe sandbox's a-private-value\né\0",
        "stderr": "\ufffd",
        "stderr_base64": "/w==",
        "truncated": False,
        "limits_reached": [],
    }
    command, result = wait_until(
        lambda: len(entries := logged(service.home, sandbox, "command", "result")) == 2 and entries,
        "the log",
    )
    assert (command["argv"][2], command["user"], result["exit_code"]) == (script, "root", 3)
    assert b"a-private-value" not in (service.home / "logs" / sandbox).read_bytes()

    data = os.urandom(5_000_000)
    answer = shell(service, sandbox, "cat", stdin_base64=b64encode(data).decode())
    assert b64decode(answer["stdout_base64"]) == data
    assert shell(service, sandbox, "head -c 1", stdin="x" * 2_000_000)["stdout"] == "x"
    assert shell(service, sandbox, "cat; id -un; pwd")["stdout"] == "user\n/home/user\n"


def test_each_ending_is_told(plain):
    sandbox = create(plain)

    def ending(script, **more):
        answer = shell(plain, sandbox, script, **more)
        return [answer[key] for key in ("exit_code", "ended_by", "limits_reached", "stdout")]

    assert ending("echo so far; sleep 600", timeout=3) == [124, "timeout", ["timeout"], "so far\n"]
    assert ending("kill -TERM $$") == [143, "signal", [], ""]
    assert ending("seq 100000", max_output=4) == [0, "exit", ["output"], "1\n2\n"]
    for program, status in ("nothing", 127), ("/etc/passwd", 126):
        answer = ask(plain, sandbox, {"command": [program]})[1]
        assert (answer["exit_code"], program in answer["stderr"]) == (status, True)
    assert not sleeps(plain, sandbox)
    with sleeping(plain, sandbox):
        pass
    wait_until(lambda: not sleeps(plain, sandbox), "the hang-up to kill it")
    with sleeping(plain, sandbox) as connection:
        plain.output("rm", sandbox)
        response = connection.getresponse()
        assert (response.status, "was killed" in json.load(response)["message"]) == (409, True)


def test_a_command_obeys_its_owner_its_task_and_its_labels(plain):
    task = plain.request("POST", "/cloche/v1/tasks", {"prompt": "a prompt"})[1]["taskID"]
    sandbox, true = create(plain, metadata={"cloche_task": task}), {"command": ["true"]}
    keys = [plain.output("key", "create", *more) for more in (["x"], ["--approver", "default"])]
    assert [ask(plain, sandbox, true, X_API_Key=key)[0] for key in (*keys, None)] == [404, 403, 401]

    def labels_after(**more):
        shell(plain, sandbox, "cat", **more)
        held = plain.request("GET", f"/cloche/v1/sandboxes/{sandbox}/labels")[1]["labels"]
        assert plain.request("GET", f"/cloche/v1/tasks/{task}")[1]["labels"] == held
        return held

    assert labels_after() == labels_after(stdin="mine", labels=["trusted"]) == ["trusted"]
    assert labels_after(stdin="a stranger's") == ["untrusted"]
    plain.output("task", "rm", task)
    status, answer = ask(plain, sandbox, true)
    assert (status, "has been removed" in answer["message"]) == (403, True)


def test_each_error_names_its_cause(plain):
    running, paused, ended = (create(plain) for _ in range(3))
    waking = create(plain, autoPause=True, autoResume={"enabled": True})
    for sandbox in paused, waking:
        plain.output("pause", sandbox)
    plain.output("rm", ended)
    key, true = plain.env["E2B_API_KEY"], {"command": ["true"]}
    run, files = f"POST /cloche/v1/sandboxes/{running}/exec", "GET /files?path=/etc/hostname"
    cases = [
        (run, true, {"Content_Type": None}, 200, ""),
        (run, true, {"Content_Type": "application/x-www-form-urlencoded"}, 200, ""),
        (run, b'\xef\xbb\xbf{"command": ["true"]}\r\n', {}, 200, ""),
        ("POST /sandboxes", "{}".encode("utf-16"), {}, 400, "UTF-16"),
        (run.replace(running, waking), true, {}, 200, ""),
        (run, true, {"Content_Type": "multipart/form-data"}, 415, "application/json"),
        (run, true, {"Content_Encoding": "gzip"}, 415, "compressed"),
        (run, "command=true", {}, 400, "must be a JSON object"),
        (run, {"command": "ls -l"}, {}, 400, '["sh", "-c"'),
        (run, {}, {}, 400, 'give a "command"'),
        (run, true | {"envs": {}}, {}, 400, '"envs"'),
        (run, true | {"cwd": "/nowhere"}, {}, 400, "'/nowhere' does not exist"),
        (run, true | {"user": "ann"}, {}, 400, "ann"),
        (run.replace(running, paused), true, {}, 409, "paused; resume it"),
        (run.replace(running, ended), true, {}, 404, "was killed"),
        (run, true, {"X_API_Key": None}, 401, "missing"),
        (run, true, {"X_API_Key": None, "Authorization": f"Bearer {key}"}, 401, "not in Auth"),
        (run, true, {"X_API_Key": f'"{key}"'}, 401, "malformed"),
        (run, true, {"X_API_Key": "e2b_" + 40 * "0"}, 401, "revoked"),
        ("POST /sandboxes", {"templateId": "base"}, {}, 400, 'write "templateID"'),
        ("POST /sandboxes", {"templateID": "nothing"}, {}, 404, "'nothing' was not found"),
        ("POST /sandboxes", {"timeout": 2**50}, {}, 400, "too large"),
        ("GET /v2/sandboxes?state=asleep", None, {}, 400, "running or paused"),
        ("GET /v2/sandboxes?limit=many", None, {}, 400, "limit"),
        ("GET /v2/sandboxes?nextToken=_%ff", None, {}, 400, "UTF-8"),
        ("GET /sandboxes/%ff", None, {}, 400, "UTF-8"),
        (f"GET /sandboxes/{running}%00", None, {}, 400, "NUL"),
        ("GET /templates/base/builds?statuses=done", None, {}, 400, "ready"),
        ("GET /nothing", None, {"X_API_Key": None}, 404, "no route GET /nothing"),
        ("GET /sandboxes/", None, {}, 404, "spare slash"),
        ("GET /cloche/v1/run", None, {}, 405, "takes POST"),
        ("GET /volumes", None, {}, 501, "no volumes"),
        (files, None, {"E2b_Sandbox_Id": running}, 200, ""),
        ("PUT /files?path=a", b"a", {"E2b_Sandbox_Id": running}, 405, "POST"),
        (run, true, {"E2b_Sandbox_Id": running}, 200, ""),
        (files, None, {}, 400, "E2b-Sandbox-Id"),
        (files, None, {"E2b_Sandbox_Id": paused}, 502, "it is paused;"),
        (files, None, {"E2b_Sandbox_Id": 20 * "0"}, 502, "no sandbox has that id"),
    ]
    for route, body, headers, status, words in cases:
        got, answer = plain.request(*route.split(), body, **headers)
        message = answer["message"] if got >= 400 else ""
        assert (got, words in message) == (status, True), (route, body, headers, answer)

    with closing(http.client.HTTPConnection("127.0.0.1", plain.port, PATIENCE)) as connection:
        connection.request("PATCH", f"/sandboxes/{running}")
        assert connection.getresponse().headers["Allow"] == "GET, DELETE"


def test_the_start_with_curl_in_the_manual(plain):
    section = (ROOT / "docs/api.md").read_text().split("\n## ")[1]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    env = os.environ | {"URL": plain.url, "KEY": plain.env["E2B_API_KEY"]}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script], env=env, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    said = re.findall(r"^# Prints: (.*)", script, re.MULTILINE)
    assert said and done.stdout.decode().splitlines() == said
    assert plain.request("GET", "/v2/sandboxes") == (200, [])
