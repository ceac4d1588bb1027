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


@pytest.fixture(scope="module")
def podman():
    return Podman(tempfile.mkdtemp())


@pytest.mark.parametrize(
    "start",
    [
        [*IMAGE, "tini", "-s", "--", "cloche", "serve", "--pool=base=0"],
        ["--cgroupns=host", *IMAGE, "sh", "-c", "sleep 9999 & cloche serve --pool=base=0; exit"],
    ],
    ids=["under-an-init", "under-a-shell-in-the-hosts-cgroup-namespace"],
)
def test_it_serves_beside_processes_that_are_started_later(podman, start):
    with podman.serving(*OPTIONS, *start):
        places = podman.inside("cat", "/proc/1/cgroup", "/proc/self/cgroup").split()
        assert places[0] == places[1] and places[0].endswith("/cloche.host")
        hog = "cloche run --json --timeout=5m --memory=64M -- tail /dev/zero; true"
        result = json.loads(podman.inside("sh", "-c", hog))
        assert (result["isolation"], result["ended_by"]) == ("gvisor", "memory")


def test_sandboxes_are_refused_at_the_containers_memory_limit(podman):
    serve = *IMAGE, "cloche", "serve", "--pool=base=0", "--min-free-memory=2G"
    script = "id=$(cloche create) && cloche rm $id"
    for limit, is_refused in ("1g", True), ("4g", False):
        with podman.serving(*OPTIONS, f"--memory={limit}", *serve):
            done = podman.attempt("exec", "cloche", "sh", "-c", script)
            assert (done.returncode != 0) == ("--min-free-memory" in done.stderr) == is_refused


def test_a_microvm_runs_if_the_container_is_given_kvm(podman):
    run = "env", "CLOCHE_MICROVM_ENGINE=kvm", "cloche", "run", "--isolation=microvm", "--timeout=5m"
    done = podman.once(*OPTIONS, "--device=/dev/kvm", *IMAGE, *run, "--", "cat", "/proc/cmdline")
    assert "virtio_mmio" in done.stdout, done.stderr
    assert "this host has no KVM" in podman.once(*OPTIONS, *IMAGE, *run, "--", "true").stderr
