"""The container image under Podman on cgroup v2, with this host's templates as its volume.

Unpacking the image's own would take minutes here. tests/container does that.
"""

import json
import tempfile
from pathlib import Path

import pytest
from harness import HOME
from podman import Podman, documented, without

FILES = Path("/mnt/container")
pytestmark = pytest.mark.skipif(not FILES.exists(), reason="CLOCHE_TEST_IMAGE names no image")
OPTIONS = [
    *without(without(documented()[0], "--publish"), "--volume"),
    *("--network=none", f"--volume={HOME}:/var/lib/cloche", "--env=CLOCHE_HOME=/var/lib/cloche"),
]
IMAGE = "--rootfs", str(FILES)
SERVE = "cloche serve --pool=base=0 --min-free-memory=2G"


@pytest.fixture(scope="module")
def podman():
    return Podman(tempfile.mkdtemp())


def creates(podman):
    """Also checks that a process which is started later lands beside the first."""
    places = podman.inside("cat", "/proc/1/cgroup", "/proc/self/cgroup").split()
    assert places == ["0::/cloche.host"] * 2
    done = podman.attempt("exec", "cloche", "sh", "-c", "id=$(cloche create) && cloche rm $id")
    assert (done.returncode != 0) == ("--min-free-memory" in done.stderr), done.stderr
    return done.returncode == 0


def test_it_serves_under_a_shell_and_keeps_a_sandboxs_limit(podman):
    script = f"sleep 9999 & {SERVE}; exit"
    with podman.serving(*OPTIONS, "--memory=4g", *IMAGE, "sh", "-c", script):
        assert creates(podman)
        hog = "cloche run --json --timeout=5m --memory=64M -- tail /dev/zero; true"
        result = json.loads(podman.inside("sh", "-c", hog))
        assert (result["isolation"], result["ended_by"]) == ("gvisor", "memory")


def test_it_serves_under_an_init_and_knows_the_containers_memory_limit(podman):
    with podman.serving(*OPTIONS, "--memory=1g", *IMAGE, "tini", "-s", "--", *SERVE.split()):
        assert not creates(podman)


def test_a_microvm_runs_if_the_container_is_given_kvm(podman):
    run = "env", "CLOCHE_MICROVM_ENGINE=kvm", "cloche", "run", "--isolation=microvm", "--timeout=5m"
    done = podman.once(*OPTIONS, "--device=/dev/kvm", *IMAGE, *run, "--", "cat", "/proc/cmdline")
    assert "pci=off" in done.stdout.split(), done.stderr
    assert "this host has no KVM" in podman.once(*OPTIONS, *IMAGE, *run, "--", "true").stderr
