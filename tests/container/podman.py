"""A Podman with storage, settings and cgroups of its own, and the manual's options for it."""

import os
import re
import shlex
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from harness import PATIENCE, ROOT, SLOWDOWN, wait_until

NAME = "cloche"
# Podman would raise these limits, which a host may not allow.
SETTINGS = """
[containers]
default_ulimits = ["nofile=16384:16384", "nproc=16384:16384"]
[network]
network_backend = "netavark"
[engine]
events_logger = "none"
runtime = "runc"
"""


def documented():
    """The options of the manual's `docker run` that follow --name, and its image."""
    page = (ROOT / "docs/container.md").read_text().replace("\\\n", "")
    (line,) = re.findall(rf"^sudo docker run --detach --name {NAME} (.*)", page, re.M)
    *options, image = shlex.split(line)
    return options, image


PUBLISHED, IMAGE = documented()


def without(options, name, value=""):
    """`options` are in pairs."""
    pairs = zip(options[::2], options[1::2], strict=True)
    return [word for pair in pairs if pair[0] != name or value not in pair[1] for word in pair]


class Podman:
    def __init__(self, folder):
        Path(folder, "containers.conf").write_text(SETTINGS)
        self.env = os.environ | {"CONTAINERS_CONF": f"{folder}/containers.conf"}
        places = "root", "runroot", "tmpdir", "network-config-dir"
        self.program = ["podman", *(f"--{place}={folder}/{place}" for place in places)]
        self.cgroup, self.placing = f"podman-test-{os.getpid()}", []
        # On version 2 systemd places containers. Here a relative path lies beneath our own cgroup.
        if not Path("/sys/fs/cgroup/cgroup.controllers").exists():
            self.program.append("--cgroup-manager=cgroupfs")
            self.placing = ["--cgroups=no-conmon", f"--cgroup-parent={self.cgroup}"]

    def from_elsewhere(self):
        """The same Podman, for a process with another environment and other mounts."""
        settings = f"CONTAINERS_CONF={self.env['CONTAINERS_CONF']}"
        return ["nsenter", f"--target={os.getpid()}", "--mount", "env", settings, *self.program]

    def attempt(self, *words):
        return subprocess.run(
            [*self.program, *words],
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def do(self, *words):
        done = self.attempt(*words)
        assert done.returncode == 0, (words, done.stdout, done.stderr)
        return done.stdout

    def once(self, *words):
        return self.attempt("run", "--rm", *self.placing, *words)

    def inside(self, *command):
        return self.do("exec", NAME, *command)

    def log(self):
        return self.attempt("logs", NAME).stderr

    @contextmanager
    def started(self, *words):
        try:
            self.do("run", "--detach", f"--name={NAME}", *self.placing, *words)
            yield
        finally:
            print(self.log())
            self.attempt("rm", "--force", "--time=0", NAME)

    @contextmanager
    def serving(self, *words):
        def is_serving():
            time.sleep(0.25 * SLOWDOWN)  # asking is slow, and takes the CPU from the server
            assert self.do("inspect", "--format={{.State.Running}}", NAME) == "true\n", self.log()
            return "serving on" in self.log()

        with self.started(*words):
            wait_until(is_serving, "the server", PATIENCE)
            yield

    def stop(self):
        """Returns the container's exit status."""
        self.do("stop", NAME)
        return int(self.do("inspect", "--format={{.State.ExitCode}}", NAME))

    def remove_cgroups(self):
        """runc removes a container's own cgroup, and leaves its parent."""
        find = ["find", "/sys/fs/cgroup", "-depth", "-type", "d", "-path", f"*/{self.cgroup}*"]
        subprocess.run([*find, "-delete"], capture_output=True, check=False)
