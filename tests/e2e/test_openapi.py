"""docs/openapi.json is whole and true."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import EVERYTHING
from harness import PATIENCE, ROOT, policy_file

FILE = ROOT / "docs/openapi.json"
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in json.loads(FILE.read_text())["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}
ENDLESS = {"followEvents", "openTerminal", "attach"}
# Other tests make what these need: a browser, the Unix socket, a build, an approval or a terminal.
NEVER_SUCCEED = {
    *(
        "signIn",
        "getSession",
        "signOut",
        "createKey",
        "listOwners",
        "revokeKeys",
        "approve",
        "deny",
    ),
    *("upload", "startBuild", "assignTags", "removeTags", "deleteTemplate", "forkSandbox"),
    *("typeInTerminal", "resizeTerminal", "killTerminal"),
}


@pytest.mark.quick
def test_it_describes_each_route_and_no_other():
    table = re.findall(r'\{"([A-Z]+)", "(/[^"]*)"', (ROOT / "src/api/routes.c").read_text())
    served = {(method, path.rstrip("/")) for method, path in table}
    described = {(method, re.sub(r"{\w+}", "*", path)) for method, path in OPERATIONS}
    assert described == served | {("GET", "/files"), ("POST", "/files")}  # which the guest serves
    assert len({each["operationId"] for each in OPERATIONS.values()}) == len(OPERATIONS)


@pytest.mark.slow
def test_schemathesis_finds_the_server_true_to_it(serve, container, world):
    """Whatever it makes up, nothing can be reached: the server and the tool have only the mock
    network, sandboxes may reach nothing in that, and keys may build from no registry."""
    flags = [policy_file(allow=[]), "--max-memory=2G", "--max-sandboxes=20"]
    service = serve(world.host(container), *flags, inside=world.inside)
    assert service.request("GET", "/openapi.json", X_API_Key=None)[1] == json.loads(
        FILE.read_text()
    )
    env = {
        "APPROVER_KEY": service.output("key", "create", "--approver", "default"),
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("openapi_hooks.py")),
    }
    words = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
        *("--generation-deterministic", "--no-shrink", "--suppress-health-check=all"),
        *("--max-redirects=0", "--continue-on-failure", "--warnings=off", "--no-color"),
        "--phases=examples,fuzzing" + (",coverage" if EVERYTHING else ""),
        f"--max-examples={10 if EVERYTHING else 5}",
        f"--request-timeout={PATIENCE}",  # a run of code may first have to warm up an interpreter
        # No schema can say which hosts, names and sizes are valid. The other two need its own keys.
        "--exclude-checks=positive_data_acceptance,ignored_auth,object_level_authorization",
        *(f"--exclude-operation-id={name}" for name in ENDLESS),
    ]
    try:
        done = subprocess.run(
            [*world.prefix(), *words],
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=20 * PATIENCE,
            check=False,
        )
    finally:
        for task in service.request("GET", "/cloche/v1/tasks")[1]:
            service.output("task", "rm", task)
        for secret in json.loads(service.output("secret", "ls", "--json")):
            service.output("secret", "rm", "--", secret["name"])
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    names = {each["operationId"] for each in OPERATIONS.values()}
    names.remove("getOpenAPI")  # which it reads, and does not test
    assert names - set(Path("succeeded").read_text().split()) <= ENDLESS | NEVER_SUCCEED
    assert world.requests == []
