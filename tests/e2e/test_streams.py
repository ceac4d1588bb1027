"""A snapshot or a fork leaves the original's streams, connections and transfer count alone."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox
from harness import PATIENCE

# As fast as it can, so that the channel is full of frames whenever the sandbox is saved.
NUMBERS = """python3 -c '
import itertools, os
for n in itertools.count():
    if n % 64 == 0 and os.path.exists("stop"):
        break
    print("%-999d" % n)
print(n)
'"""


def save_in_every_way(sandbox, service):
    """Returns a copy."""
    service.output("snapshot", "--files-only", sandbox.sandbox_id)
    snapshot = sandbox.create_snapshot(**service.patient).snapshot_id
    if service.isolation == "container":
        return Sandbox.create(snapshot, **service.patient)
    (fork,) = sandbox.fork(**service.patient)
    return fork


def assert_numbered(output):
    *numbers, count = map(int, output.split())
    assert count > 0
    assert all(a == b for a, b in itertools.zip_longest(numbers, range(count)))


@pytest.mark.contract
def test_output_streams_through_snapshots_and_a_fork(service):
    sandbox = Sandbox.create(**service.patient)
    command = sandbox.commands.run(NUMBERS, background=True, timeout=0)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(command.wait)
        try:
            copy = save_in_every_way(sandbox, service)
        finally:
            sandbox.files.write("stop", "")
        assert_numbered(result.result(PATIENCE).stdout)
    assert copy.commands.run("test ! -e stop && echo alive").stdout == "alive\n"
