"""The gateway's confinement, and its way to Nomad."""

import os
import shutil
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPSConnection
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from harness import BUILD, FIRST_JAIL_ID, children_of, statuses, wait_until
from images import fail
from probe import targets, without_landlock
from store import Store, UnixStore, free_port, set_up

NOBODY = 65534
WORDS = ["gateway", "--cluster=secrets/gateway/cluster.json", "--listen=127.0.0.1:0"]


@contextmanager
def gateway(cloche, nomad_url, **env):
    with cloche.background(*WORDS, f"--nomad={nomad_url}", env=env) as process:
        assert b"serving" in process.stderr.readline()
        yield process


def assert_has_no_privilege(pid):
    status = statuses()[pid]
    assert int(status["Uid"][0]) > FIRST_JAIL_ID
    assert [int(status[name][0], 16) for name in ("CapPrm", "CapBnd")] == [0, 0]
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])


@pytest.mark.parametrize("kernel", [None, without_landlock], ids=["as-is", "no-landlock"])
@pytest.mark.parametrize("user", [0, NOBODY])
@pytest.mark.parametrize("place", ["client", "nomad"])
def test_gateway_that_is_taken_over_reaches_only_the_network(place, user, kernel):
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    port = free_port()
    with Store().running() as nomad, targets(user) as aims, TemporaryDirectory() as folder:
        set_up(nomad)
        shutil.copytree("secrets/gateway", folder, dirs_exist_ok=True)
        shutil.copy(BUILD / "tests/hostile-cloche-gateway", f"{folder}/gateway")
        for path in (folder, *Path(folder).iterdir()):
            os.chown(path, user, user)
        by_name = nomad.url.replace("127.0.0.1", "localhost")
        with subprocess.Popen(
            [*become, "./gateway", "cluster.json", f"127.0.0.1:{port}", by_name, "cloche-node"],
            cwd=folder,
            env=aims.env | {"CLOCHE_PROBE_AT": place},
            stderr=subprocess.PIPE,
            preexec_fn=kernel,
        ) as process:
            try:
                report = b"".join(takewhile(lambda line: b"serving" not in line, process.stderr))
                # What it is there for still works: Nomad has answered, and so does it.
                assert nomad.tokens, report
                trust = ssl.create_default_context(cafile="secrets/authority.pem")
                with closing(HTTPSConnection("localhost", port, context=trust)) as connection:
                    connection.request("GET", "/sandboxes")
                    assert connection.getresponse().status == 503  # it has no node
            finally:
                process.terminate()
            aims.assert_confined(report + process.stderr.read())


def test_gateway_is_confined_and_keeps_its_connection_to_nomad(own):
    nomad = Store()
    set_up(nomad)
    nomad.use_tls("secrets/gateway/public.pem")
    env = {"NOMAD_CACERT": "secrets/authority.pem", "NOMAD_TOKEN": "for-nomad-alone"}
    with nomad.running(), gateway(own, nomad.url, **env) as process:
        (child,) = children_of(process.pid, "cloche-nomad")
        for pid in (process.pid, child):
            assert_has_no_privilege(pid)
            assert not Path(f"/proc/{pid}/root{Path('secrets').resolve()}").exists()
        assert b"for-nomad-alone" not in Path(f"/proc/{process.pid}/environ").read_bytes()
        wait_until(lambda: len(nomad.tokens) > 1, "a second request")
        assert (set(nomad.tokens), len(nomad.connections)) == ({"for-nomad-alone"}, 1)
    wait_until(lambda: statuses().get(child, {"State": ["Z"]})["State"][0] == "Z", "its child")


def test_nomad_is_found_again_at_a_long_path_to_a_socket(own):
    folder = Path("long" * 20)
    folder.mkdir()
    folder.chmod(0o755)
    path = str(folder / "api.sock")
    url = f"unix:{Path(path).resolve()}"
    first = UnixStore(path)
    set_up(first)
    with ExitStack() as stack:
        with first.running():
            process = stack.enter_context(gateway(own, url))
            assert_has_no_privilege(*children_of(process.pid, "cloche-nomad"))
        with UnixStore(path).running() as second:
            second.services = [{"Address": "127.0.0.1", "Port": free_port()}]
            assert any(b"the node at 127.0.0.1" in line for line in process.stderr)
    assert fail(own, *WORDS, f"--nomad={url}").endswith("api.sock: No such file or directory")
