"""use_secrets.py FIRST SECOND: what secrets.mjs does, through E2B's Python SDK."""

import os
import sys

import pytest
from e2b import Sandbox, Secret
from e2b.exceptions import SecretException, SecretNotFoundException

assert os.environ["E2B_API_URL"].startswith("http://127.0.0.1:")
first, second = sys.argv[1:]

made = Secret.create("Key", first, {"team": "a"})
assert (made.name, made.version, made.metadata) == ("key", 1, {"team": "a"})
spare = Secret.create("spare", first, randomized_placeholder=True)
assert Secret.fill(spare).startswith("${e2b.secrets.v2.")
assert Secret.get_info("spare", include_placeholder=False).placeholder is None
with pytest.raises(SecretException, match="already"):
    Secret.create("key", first)
pages, listed = Secret.list(limit=1), []
while pages.has_next:
    listed += pages.next_items()
assert listed == [made, spare]


def network(name):
    rule = {"transform": {"headers": {name: f"Bearer {Secret.fill(made)}"}}}
    return {"allow_out": ["api.test"], "rules": {"api.test": [rule]}}


def status(flags=""):
    command = "curl -s -o /dev/null -w '%{http_code}' https://api.test "
    return sandbox.commands.run(command + flags).stdout


sandbox = Sandbox.create(network=network("Authorization"))
assert sandbox.get_info().network["rules"] == network("Authorization")["rules"]
assert status() == "200"
updated = Secret.update(made.secret_id, second)
assert (updated.version, updated.metadata, updated.created_at) == (
    2,
    made.metadata,
    made.created_at,
)
assert status() == "200"
sandbox.update_network(network("X-Api-Key"))
assert status() == "200"
assert [Secret.destroy("key"), Secret.destroy("key")] == [True, False]
assert status() != "200"
with pytest.raises(SecretNotFoundException):
    Secret.get_info("key")
sandbox.update_network({"allow_out": ["api.test"]})
assert status("-k") == "200"  # with no rule, it meets the mocks' own authority
print("all passed")
