"""jail/privilege.h holds a process that has been taken over, with Landlock and without."""

import os
import subprocess

import pytest
from harness import BUILD, PATIENCE
from probe import outcomes, targets, without_landlock

KERNELS = pytest.mark.parametrize("kernel", [None, without_landlock], ids=["as-is", "no-landlock"])


def drop(kind, aims, own, kernel=None):
    done = subprocess.run(
        [BUILD / "tests/hostile-dropper", kind, own],
        env={**os.environ, **aims.env},
        capture_output=True,
        preexec_fn=kernel,
        timeout=PATIENCE,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def test_every_attempt_of_the_probe_works_when_nothing_confines_it(tmp_path):
    with targets() as aims:
        denied = {
            name for name, worked in outcomes(drop("none", aims, tmp_path)).items() if not worked
        }
    # A hard link cannot cross file systems.
    assert denied <= {"link-in"}


@KERNELS
@pytest.mark.parametrize("kind", ["streams", "root", "user-and-root"])
def test_a_process_that_dropped_its_privileges_reaches_only_its_own(kind, kernel, tmp_path):
    with targets() as aims:
        aims.assert_confined(drop(kind, aims, tmp_path, kernel), has_folder=kind != "streams")
