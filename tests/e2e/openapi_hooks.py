"""Loaded by schemathesis. Made-up ids would meet only 404s, so most requests get real ones."""

import http.client
import json
import os
from contextlib import closing
from functools import cache
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import schemathesis

KEY, APPROVER = os.environ["E2B_API_KEY"], os.environ["APPROVER_KEY"]
FOR_APPROVERS = {"listApprovals", "approve", "deny", "removeTask"}
NUMBERS = count()
sandboxes, turns = [], {}


def ask(method, path, body=None):
    host = urlsplit(os.environ["E2B_API_URL"]).netloc
    with closing(http.client.HTTPConnection(host)) as connection:
        connection.request(method, path, json.dumps(body or {}), {"X-API-Key": KEY})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "{}")


def running_sandbox():
    if not sandboxes or ask("POST", f"/sandboxes/{sandboxes[-1]}/connect")[0] not in (200, 201):
        sandboxes.append(ask("POST", "/sandboxes")[1]["sandboxID"])
    return sandboxes[-1]


def new_task():
    return ask("POST", "/cloche/v1/tasks", {"prompt": "a prompt"})[1]["taskID"]


def new_secret():
    body = {"name": f"secret-{next(NUMBERS)}", "value": "not a real secret"}
    return ask("POST", "/secrets", body)[1]["name"]


usual_task = cache(new_task)


def fill_in(name, case):
    values = case.path_parameters or {}
    if "sandboxID" in values:
        values["sandboxID"] = running_sandbox()
    if "taskID" in values:
        values["taskID"] = new_task() if name == "removeTask" else usual_task()
    if "secret" in values:
        values["secret"] = new_secret()
    if "templateID" in values:
        values["templateID"] = "base"
    if name == "rollBack":
        ask("POST", f"/sandboxes/{values['sandboxID']}/snapshots")
    if name == "getBuildStatus":
        build = ask("POST", "/v3/templates", {"name": "never-started"})[1]
        values.update(templateID=build["templateID"], buildID=build["buildID"])
    if "E2b-Sandbox-Id" in (case.headers or {}):
        case.headers["E2b-Sandbox-Id"] = running_sandbox()


@schemathesis.hook
def before_call(_context, case, _kwargs):
    name = case.operation.definition.raw["operationId"]
    turns[name] = turns.get(name, 0) + 1
    if turns[name] % 4 != 0 or name in ("getFile", "putFile"):  # which give 502 for a made-up id
        fill_in(name, case)
    if str((case.query or {}).get("follow")).lower() == "true":  # its answer would have no end
        del case.query["follow"]


@schemathesis.auth(refresh_interval=None)
class Keys:
    def get(self, case, _context):
        return APPROVER if case.operation.definition.raw["operationId"] in FOR_APPROVERS else KEY

    def set(self, case, key, _context):
        case.headers = {**(case.headers or {}), "X-API-Key": key}


@schemathesis.hook
def after_call(_context, case, response):
    name = case.operation.definition.raw["operationId"]
    if response.status_code >= 400 or response.request.method != case.operation.method.upper():
        return
    with Path("succeeded").open("a") as names:
        print(name, file=names)
    if name.startswith("createSandbox"):
        ask("DELETE", f"/sandboxes/{response.json()['sandboxID']}")


def has_null(value):
    members = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    )
    return value is None or any(map(has_null, members))


@schemathesis.hook
def filter_failure(_context, failure, case, _response):
    if case.method == "QUERY":  # which the HTTP parser does not know, and so refuses with 400
        return False
    # The description says that null counts as absent, which spares each field's schema a type.
    return not (type(failure).__name__ == "AcceptedNegativeData" and has_null(case.body))
