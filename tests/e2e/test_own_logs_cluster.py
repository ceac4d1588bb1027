"""A sandbox's log follows it from node to node, as one chain."""

import base64
import json
import os
import ssl
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPSConnection
from pathlib import Path

import pytest
from harness import PATIENCE, wait_until
from images import bring, busybox, layout
from store import NODE, Store, free_port, set_up

KEEP = "--log-age=36500d"  # the store dates all its objects 2020


class Cluster:
    def __init__(self, cloche, store, stack):
        self.cloche, self.store, self.stack = cloche, store, stack
        self.port, self.key, self.nodes = free_port(), None, {}

    def at(self, name):
        return replace(self.cloche, env=self.cloche.env | {"CLOCHE_HOME": os.path.abspath(name)})

    def start(self, name, *flags):
        port, node = free_port(), self.at(name)
        words = "serve", NODE, "--isolation=container", "--pool=image=0", *flags
        process = self.stack.enter_context(node.background(*words, f"--listen=127.0.0.1:{port}"))
        wait_until(node.status, "the node")
        self.nodes[name] = process
        self.store.services = [{"Address": "127.0.0.1", "Port": port}]

    def stop(self, name):
        self.nodes[name].terminate()
        assert self.nodes[name].wait(PATIENCE) == 0

    @contextmanager
    def gateway(self):
        flags = "--cluster=secrets/gateway/cluster.json", f"--listen=127.0.0.1:{self.port}"
        with self.cloche.background("gateway", *flags, f"--nomad={self.store.url}") as process:
            assert any(b"serving" in line for line in process.stderr)
            yield

    def request(self, method, path, body=None, key=None):
        trust = ssl.create_default_context(cafile="secrets/authority.pem")
        headers = {"X-API-Key": key or self.key, "Content-Type": "application/json"}
        link = HTTPSConnection("localhost", self.port, timeout=PATIENCE, context=trust)
        with closing(link):
            link.request(method, path, body and json.dumps(body), headers)
            response = link.getresponse()
            return response.status, json.loads(response.read() or "null")

    def receipt(self, sandbox):
        status, envelope = self.request("GET", f"/cloche/v1/sandboxes/{sandbox}/receipt")
        assert status == 200, envelope
        return envelope

    def history(self, sandbox):
        statement = json.loads(base64.b64decode(self.receipt(sandbox)["payload"]))
        return statement["predicate"]["sandboxes"][1:]

    def stored(self, sandbox):
        return [key for key in list(self.store.objects) if "logs/" in key and sandbox in key]


@pytest.fixture
def cluster(container):
    with Store().running() as store, ExitStack() as stack:
        assert set_up(store).returncode == 0
        made = Cluster(container, store, stack)
        bring(made.at("first"), layout("image", busybox()))
        assert made.at("first").command("template", "push", NODE, "image").returncode == 0
        yield made


def test_log_follows_its_sandbox_and_outlives_its_nodes(cluster):
    cluster.start("first", KEEP)
    cluster.key, strangers = (
        cluster.at("first").command("key", "create", owner).stdout.decode().strip()
        for owner in ("team", "stranger")
    )
    with cluster.gateway():
        paused, drained, killed = (
            cluster.request("POST", "/sandboxes", {"templateID": "image", "timeout": 600})[1][
                "sandboxID"
            ]
            for _ in range(3)
        )
        assert cluster.request("POST", f"/sandboxes/{paused}/pause", {"memory": False})[0] == 204
        assert cluster.request("DELETE", f"/sandboxes/{killed}")[0] == 204
        Path("early").write_text(json.dumps(cluster.receipt(drained)))
    cluster.stop("first")

    cluster.start("second", KEEP)
    with cluster.gateway():
        assert [entry["change"] for entry in cluster.history(paused)] == ["created", "paused"]
        assert cluster.history(killed)[-1]["cause"] == "killed"
        route = f"/cloche/v1/sandboxes/{killed}/receipt"
        assert cluster.request("GET", route, key=strangers)[0] == 404

        assert cluster.request("GET", f"/sandboxes/{drained}")[1]["state"] == "running"
        for sandbox in paused, drained:
            assert cluster.request("DELETE", f"/sandboxes/{sandbox}")[0] == 204
        assert [entry["change"] for entry in cluster.history(paused)][1:] == ["paused", "killed"]
        created, left, arrived, end = cluster.history(drained)
    assert (left["drained"], arrived["change"], end["cause"]) == (True, "resumed", "killed")
    assert created["node"] == left["node"] != arrived["node"]
    checked = cluster.at("second").command("verify", f"--log=second/logs/{drained}", "early")
    assert checked.returncode == 0, checked
    cluster.stop("second")

    assert len(cluster.stored(drained)) == 3
    cluster.start("second")
    wait_until(lambda: not cluster.stored(killed), "the sweep of the store")
