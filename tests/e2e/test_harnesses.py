"""Evaluation and agent harnesses as they are released, with only their variables set.

They run in the tests' world, where nothing leads out, and with their telemetry off.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, third_party

QUIET = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
SCRIPTS = ROOT / "tests/harnesses"
# Inspect's checks that its E2B provider cannot pass on any server.
NOT_OVER_E2B = {
    # It reads and writes files as root, and takes no other user.
    "read_file_as_user",
    "read_file_not_allowed",
    "write_binary_file_without_permissions",
    "write_file_as_user",
    "write_text_file_without_permissions",
    # It does not translate these errors.
    "exec_as_nonexistent_user",
    "exec_permission_error",
    # A command is one argument to bash, which Linux limits to 128 KiB.
    "exec_large_command",
    # E2B's protocol reports a death by any signal as -1.
    "exec_timeout_not_raised_on_fast_signal_death",
}

pytestmark = pytest.mark.slow


@pytest.fixture
def start(cloche, serve, world):
    """Starts a server, and returns a function that runs a harness's program against it."""
    folder = third_party("../harnesses")
    # Compiling what they import takes longer than all that they then do.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}

    def run(program, *words):
        done = subprocess.run(
            [*world.prefix(), folder / program, *words],
            env=os.environ | QUIET | bytecode | {"HOME": os.getcwd()},
            capture_output=True,
            text=True,
            timeout=PATIENCE * cloche.slowdown,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert world.queries == []
        return done.stdout

    def start(*flags):
        serve(world.host(cloche), *flags, inside=world.inside)
        return run

    return start


def rewards(job):
    trials = [json.loads(path.read_text()) for path in Path("jobs", job).glob("*/result.json")]
    return {
        trial["task_name"]: trial["exception_info"] or trial["verifier_result"]["rewards"]["reward"]
        for trial in trials
    }


def test_harbors_oracle_solves_five_tasks_on_a_server_with_room_for_three(start):
    run, tasks = start("--max-sandboxes=3"), ROOT / "examples/harbor"
    names = [task.name for task in tasks.iterdir()]
    assert len(names) == 5
    for agent, reward in ("oracle", 1), ("nop", 0):
        flags = ["--env=e2b", f"--agent={agent}", f"--job-name={agent}", "--n-concurrent=5"]
        run("evaluations/bin/harbor", "run", "--path", tasks, *flags)
        assert rewards(agent) == dict.fromkeys(names, reward)


def test_inspect_evaluation(start):
    shutil.copytree(ROOT / "examples/inspect", ".", dirs_exist_ok=True)
    start()("evaluations/bin/inspect", "eval", "evaluation.py", "--log-format=json")
    [log] = [json.loads(path.read_text()) for path in Path("logs").glob("*shell-work*.json")]
    assert log["status"] == "success", log["error"]
    assert [sample["scores"]["includes"]["value"] for sample in log["samples"]] == ["C"] * 3


def test_inspects_conformance_checks(start):
    outcomes = json.loads(start()("evaluations/bin/python", SCRIPTS / "inspect_checks.py"))
    failed = {name.removeprefix("test_"): error for name, error in outcomes.items() if error}
    assert {name: failed[name] for name in failed.keys() - NOT_OVER_E2B} == {}
    assert len(outcomes) - len(failed) >= 40


def test_openai_agent(start):
    run = start()
    assert run("agents/bin/python", ROOT / "examples/openai_agent.py").endswith(
        "Output:\n19\t23\n\n"
    )
    assert run("agents/bin/python", SCRIPTS / "agents_sessions.py") == "done\n"
