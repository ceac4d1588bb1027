"""The JavaScript SDKs: the current one, and an older one that uses the older routes."""

import shutil
import subprocess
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
