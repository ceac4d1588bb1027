"""An ordinary user with nothing but the command, CLOCHE_URL and CLOCHE_KEY; and their servers."""

import os
import platform
import shutil
import subprocess
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import BUILD, Cloche, wait_until
from probe import without_call
from service import own_home
from store import NODE, Store, free_port, set_up

NOBODY = 65534
UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]


def without_namespaces():
    """As a preexec_fn. Docker's default filter does the same."""
    without_call(UNSHARE)


@dataclass(frozen=True)
class User(Cloche):
    """Has no home folder, and inherits none of our variables."""

    kernel: object = None  # a preexec_fn

    def popen_options(self, options):
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": "/nonexistent",
            **self.env,
            **options.pop("env", {}),
        }
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "env": {name: value for name, value in env.items() if value is not None},
            "preexec_fn": self.kernel,
            **options,
        }

    def given(self, **variables):
        return replace(self, env=self.env | variables)

    def output(self, *words, **options):
        done = self.command(*words, **options)
        assert (done.returncode, done.stderr) == (0, b""), done.stderr
        return done.stdout.decode().strip()

    def refusal(self, *words, **options):
        done = self.command(*words, **options)
        assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (125, b"", 1), done
        assert (self.env.get("CLOCHE_KEY") or "no key").encode() not in done.stderr
        return done.stderr.decode()


def hand_over():
    """Gives the user all that the test has made in the current folder."""
    subprocess.run(["chown", "--recursive", f"{NOBODY}:{NOBODY}", "."], check=True)


@contextmanager
def user_of(url, key, isolation, authority=None):
    """Works in a folder of the user's."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for part in "bin", "tmp", "work":
            (folder / part).mkdir()
        for program in "cloche", "cloche-remote":
            shutil.copy(BUILD / program, folder / "bin")
        env = {"CLOCHE_URL": url, "CLOCHE_KEY": key, "TMPDIR": str(folder / "tmp")}
        if authority:
            env["SSL_CERT_FILE"] = shutil.copy(authority, folder)
        become = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
        with chdir(folder):
            hand_over()
        with chdir(folder / "work"):
            yield User(isolation, env, folder / "bin/cloche", become)
        assert [*folder.glob("tmp/*/*/*")] == []


def user_at(service, owner="team"):
    key = service.output("key", "create", owner)
    return user_of(service.url, key, service.isolation, service.env.get("CLOCHE_AUTHORITY"))


@contextmanager
def user_behind_gateway(cloche):
    """Yields the user, and the operator's command on the one node."""
    node_port, port = free_port(), free_port()
    with Store().running() as store, own_home() as home:
        assert set_up(store).returncode == 0
        store.services = [{"Address": "127.0.0.1", "Port": node_port}]
        operator = replace(cloche, env={**cloche.env, "CLOCHE_HOME": str(home)})
        node = NODE, f"--isolation={cloche.isolation}", "--pool=base=0", "--on-stop=keep"
        front = "--cluster=secrets/gateway/cluster.json", f"--nomad={store.url}"
        with operator.background("serve", *node, f"--listen=127.0.0.1:{node_port}"):
            wait_until(operator.status, "the node")
            key = operator.command("key", "create", "team").stdout.decode().strip()
            with operator.background("gateway", *front, f"--listen=127.0.0.1:{port}") as gateway:
                assert any(b"serving" in line for line in gateway.stderr)
                authority = os.path.abspath("secrets/authority.pem")
                with user_of(f"https://localhost:{port}", key, cloche.isolation, authority) as user:
                    yield user, operator
