"""The check that follows every test sees this run's sandboxes, and no others."""

from dataclasses import replace

import pytest
from leftovers import memberships, traces

pytestmark = pytest.mark.quick


def test_another_run_s_sandbox_is_not_blamed_on_this_one(gvisor):
    script = "".join(f"echo 0 > {folder.parent}/cgroup.procs; " for folder in memberships("self"))
    stranger = replace(
        gvisor, prefix=("env", "-u", "CLOCHE_TEST_RUN", "sh", "-ec", script + 'exec "$@"', "-")
    )
    before = traces()
    for cloche, is_seen in (stranger, False), (gvisor, True):
        with cloche.start("--", "sh", "-c", "echo up; sleep 600") as process:
            assert process.stdout.readline() == b"up\n"
            assert bool(traces() - before) == is_seen
