"""The JavaScript SDKs, and the older Python one, which uses the older routes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import engine
from harness import PATIENCE, ROOT, third_party


@pytest.mark.parametrize("package", ["e2b", "e2b-older"])
def test_javascript(serve, package):
    node = third_party("node")
    serve(engine("gvisor"))
    Path("node_modules").symlink_to(node.parents[1] / "sdk/node_modules")
    shutil.copy(ROOT / "tests/sdk/calls.mjs", ".")
    done = subprocess.run(
        [node, "calls.mjs", package], capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert (done.returncode, done.stdout) == (0, "all passed\n"), done.stderr


def test_older_python():
    folder = os.environ.get("CLOCHE_TEST_OLDER_SDK") or pytest.skip(
        "scripts/test installs the older SDK"
    )
    files = [
        ROOT / f"tests/e2e/test_sdk_{name}.py"
        for name in ("commands", "files", "lifecycle", "interpreter")
    ]
    chosen = "not microvm and not gvisor or gvisor and snapshot_and"
    env = {**os.environ, "PYTHONPATH": folder}
    version = subprocess.check_output(
        [sys.executable, "-c", "from importlib.metadata import version; print(version('e2b'))"],
        env=env,
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", chosen, *files],
        env=env,
        capture_output=True,
        text=True,
    )
    assert (version[:5], done.returncode) == (b"2.45.", 0), done.stdout
