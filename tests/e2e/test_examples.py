"""The examples that use an SDK, as a newcomer would run them."""

import shutil
import subprocess
import sys
from pathlib import Path

from conftest import engine
from harness import PATIENCE, ROOT, third_party


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_agent_loops_and_smolagents(serve, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    serve(engine("gvisor"))
    assert run(sys.executable, ROOT / "examples/agent_loop.py") == "The median sale is 109.48.\n"
    assert run(sys.executable, ROOT / "examples/smolagents_agent.py") == "1060, from cloche\n"

    node = third_party("node")
    Path("node_modules").symlink_to(node.parents[1] / "sdk/node_modules")
    for name in "agent_loop.mts", "sales.csv":
        shutil.copy(ROOT / "examples" / name, ".")
    assert run(node, "agent_loop.mts") == "There are 10000 sales.\n"
