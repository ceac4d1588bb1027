"""What a test sees of the cluster that scripts/trial has started around it."""

import http.client
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import boto3
import pytest
from e2b import Sandbox
from harness import PATIENCE, Cloche, statuses


class Cluster:
    def __init__(self):
        self.folder = Path(os.environ["CLOCHE_TRIAL"])
        self.store = boto3.client(
            "s3", endpoint_url="http://127.0.0.1:8333", region_name="us-east-1"
        )
        self.file = self.folder / "secrets/node/cluster.json"

    def on(self, node):
        return Cloche(env={"CLOCHE_HOME": str(self.folder / f"{node}-home")})

    def nomad(self, *words):
        return subprocess.check_output(["nomad", *words], text=True, timeout=3 * PATIENCE)

    def client_id(self, node):
        return next(
            c["ID"] for c in json.loads(self.nomad("node", "status", "-json")) if c["Name"] == node
        )

    def address(self, node):
        services = json.loads(self.nomad("service", "info", "-json", "cloche-node"))
        return next(
            (s["Address"], s["Port"]) for s in services if s["NodeID"] == self.client_id(node)
        )

    def running_on(self, node):
        done = self.on(node).command("ls", "--json")
        listed = json.loads(done.stdout) if done.returncode == 0 else []
        return {item["sandboxID"] for item in listed if item["state"] == "running"}

    def keys(self, prefix):
        listed = self.store.list_objects_v2(Bucket="cloche", Prefix=f"cloche-v1/{prefix}")
        return [item["Key"] for item in listed.get("Contents", [])]

    def pids(self, names, node=None):
        """We see only the trial's own processes."""
        found = []
        for pid, status in statuses().items():
            if status["Name"][0] in names and "(zombie)" not in status["State"]:
                # The API has forgotten its environment, but its server has not.
                teller = status["PPid"][0] if status["Name"] == ["cloche-api"] else pid
                with suppress(OSError):
                    environment = Path(f"/proc/{teller}/environ").read_bytes()
                    found += [pid] if not node or f"/{node}-home".encode() in environment else []
        return found

    def request(
        self, method, path, body=None, address=("localhost", 7070), context=None, **headers
    ):
        usual = {"X-API-Key": os.environ["E2B_API_KEY"], "Content-Type": "application/json"}
        connection = http.client.HTTPSConnection(*address, timeout=PATIENCE, context=context)
        try:
            connection.request(
                method,
                path,
                body and json.dumps(body),
                usual | {k.replace("_", "-"): v for k, v in headers.items()},
            )
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        finally:
            connection.close()


@pytest.fixture
def cluster():
    if "CLOCHE_TRIAL" not in os.environ:
        pytest.exit(
            "these tests drain and kill nodes; tests/cluster/run gives them a cluster", returncode=1
        )
    yield Cluster()
    for sandbox in Sandbox.list().next_items():
        Sandbox.kill(sandbox.sandbox_id)
