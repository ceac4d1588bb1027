"""A real Nomad and a real S3 server, by scripts/trial. tests/cluster runs inside that."""

import os
import subprocess
import sys
from pathlib import Path

from harness import BUILD, PATIENCE, ROOT, TRIAL, third_party
from service import own_home


def test_cluster():
    path = f"{os.environ['PATH']}:{third_party('nomad').parent}"
    options = ["--program", BUILD / "cloche", "--template", "base"]
    for flag in "--isolation=gvisor", "--pool=base=1", "--max-sandboxes=40":
        options += ["--serve", flag]
    inner = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--durations=3",
        "-o",
        f"pythonpath={ROOT}/tests/e2e",
        ROOT / "tests/cluster",
    ]
    with own_home() as home:
        env = {**os.environ, "PATH": path, "CLOCHE_HOME": str(home)}
        done = subprocess.run(
            [ROOT / "scripts/trial", *options, "--", *inner],
            env=env,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            timeout=10 * PATIENCE,
        )
    print(done.stdout, done.stderr)
    assert (done.returncode, "skipped" in done.stdout) == (0, False)
    assert [*Path("/sys/fs/cgroup").rglob(f"{TRIAL}*"), *Path("/var/tmp").glob(f"{TRIAL}*")] == []
