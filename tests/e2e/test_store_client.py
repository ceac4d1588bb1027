"""cloche-s3, which alone talks to the store, called as the API and cloche-store call it."""

import errno
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, FIRST_JAIL_ID, children_of, statuses, wait_until
from images import fail, succeed
from probe import targets, without_landlock
from store import NODE, Store, call, client, free_port, set_up

ABSENT = ""


@pytest.fixture
def store():
    with Store().running() as running:
        set_up(running)
        yield running


def test_connections_are_kept_across_calls_and_threads(store):
    with client() as s3, ThreadPoolExecutor(4) as threads:
        for number in range(20):
            assert call(s3.owner if number % 2 else s3.api, "put", "nodes/a", b"x") == (0, b"")
        assert len(store.connections) == 1
        answers = threads.map(lambda _: call(s3.api, "get", "nodes/a"), range(40))
        assert set(answers) == {(0, b"x")}
        assert len(store.connections) <= 4


def test_conditional_write_survives_a_kept_connection_that_closes(store):
    with client() as s3:
        assert call(s3.api, "put", "sandboxes/taken", b"theirs") == (0, b"")
        for key, outcome in [("sandboxes/free", 0), ("sandboxes/taken", errno.ESTALE)]:
            losses = [True]
            store.loses_answer = lambda method, losses=losses: losses and losses.pop()
            assert call(s3.api, "put", key, b"ours", ABSENT)[0] == outcome
            assert not losses
        # With no lost answer, the same bytes are somebody else's write.
        assert call(s3.api, "put", "sandboxes/free", b"ours", ABSENT)[0] == errno.ESTALE
    assert store.objects == {
        "cloche-v1/sandboxes/free": b"ours",
        "cloche-v1/sandboxes/taken": b"theirs",
    }


def test_api_reaches_records_and_no_secret_or_archive(store):
    forbidden = [
        ("get", "secrets/key"),
        ("get", "nodes/../secrets/key"),
        ("get", "nodes/..\\secrets/key"),
        ("delete", "secrets/key"),
        ("list", ""),
        *(("put", f"{top}/key") for top in ("secrets", "images", "kits", "files", "saved")),
        *((operation, "templates/base") for operation in ("put", "delete")),
        ("get", "saved/a/index"),
        ("put", "checks/a"),
    ]
    with client() as s3:
        assert call(s3.owner, "put", "secrets/key", b"private") == (0, b"")
        assert call(s3.owner, "get", "secrets/key") == (0, b"private")
        for operation, key in forbidden:
            assert call(s3.api, operation, key)[0] == errno.EPERM, key
        assert len(store.seen) == 2
        assert call(s3.api, "list", "templates/") == (0, b"")
        odd = "snapshots/a b+c&é/..x"
        assert call(s3.api, "put", odd, b"record") == (0, b"")
        assert odd.encode() in call(s3.api, "list", "snapshots/a b+")[1]
        assert call(s3.api, "put", odd, bytes(5 << 20))[0] == errno.EFBIG
        assert call(s3.api, "get", odd) == (0, b"record")


def test_half_that_reads_the_store_is_confined_and_comes_back(store):
    with client() as s3:
        (first,) = children_of(s3.pid)
        status = statuses()[first]
        assert int(status["Uid"][0]) > FIRST_JAIL_ID
        assert (int(status["CapPrm"][0], 16), status["Seccomp"]) == (0, ["2"])
        assert not Path(f"/proc/{first}/root{Path('secrets').resolve()}").exists()
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: children_of(s3.pid) not in ([], [first]), "another")
        assert call(s3.api, "put", "nodes/a", b"x") == (0, b"")


@pytest.mark.parametrize("kernel", [None, without_landlock], ids=["as-is", "no-landlock"])
def test_half_that_is_taken_over_gets_only_the_stores_keys(store, kernel):
    stand_in = BUILD / "tests/hostile-cloche-s3"
    with targets() as aims, open("report", "wb") as report:
        env = aims.env | {"CLOCHE_PROBE_AT": "store"}
        with client(stand_in, env, stderr=report, preexec_fn=kernel) as s3:
            assert call(s3.api, "put", "nodes/a", b"x") == (0, b"")
        text = Path("report").read_text()
        aims.assert_confined(text)
    keys = {"AccessKeyId": "id", "SecretAccessKey": "secret", "SessionToken": ""}
    answers = re.findall(r"answer with (\d) descriptors: (.*)", text)
    assert [(count, json.loads(body)) for count, body in answers] == [("0", keys)] * 16


def test_store_must_prove_its_name_and_no_proxy_is_used(own):
    store = Store()
    set_up(store)
    store.use_tls("secrets/gateway/public.pem")
    set_up(store)
    proxy = f"http://127.0.0.1:{free_port()}"
    trusting = {"SSL_CERT_FILE": "secrets/authority.pem", "https_proxy": proxy, "no_proxy": ""}
    with store.running():
        succeed(own, "gc", NODE, env=trusting)
        assert "TLS with localhost: unable to get local issuer" in fail(own, "gc", NODE)
        store.url = store.url.replace("localhost", "127.0.0.1")
        set_up(store)
        assert "TLS with 127.0.0.1" in fail(own, "gc", NODE, env=trusting)
    assert len(store.seen) == 1
    assert fail(own, "gc", NODE).endswith(f"127.0.0.1:{store.server_port}: Connection refused")
