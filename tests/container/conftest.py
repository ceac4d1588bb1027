import os
import subprocess
import tempfile

import pytest
from compose import composed
from podman import IMAGE, Podman


@pytest.fixture(scope="session")
def podman():
    # Not pytest's folder: its path is too long for Podman's sockets, and closed to other ids.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o711)
        podman = Podman(folder)
        try:
            assert IMAGE in podman.do("load", "--input", os.environ["CLOCHE_TEST_IMAGE"])
            # With the fewest privileges, into the volume that the other tests then share.
            podman.do("run", "--rm", *podman.placing, *composed(), IMAGE, "template", "build")
            yield podman
        finally:
            subprocess.run(["umount", "--quiet", f"{folder}/root/overlay"], check=False)
            podman.remove_cgroups()
