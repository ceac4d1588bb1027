"""As test_e2e_container.py, but fewer: gVisor is slow when emulated, and its cgroup is the same."""

# ruff: noqa: F401
import pytest
from test_limits import test_exec_says_out_of_memory_and_only_the_largest_dies, test_process_limit
from test_teardown import test_gone_after_a_timeout, test_killed_keeper_takes_its_guest_along


@pytest.fixture
def cloche(gvisor):
    return gvisor
