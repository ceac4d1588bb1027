"""The end-to-end tests that depend on cgroups, again on version 2. Importing a test collects it."""

# ruff: noqa: F401
import pytest
from test_limits import (
    test_cpu_limit,
    test_exec_says_out_of_memory_and_only_the_largest_dies,
    test_files_do_not_count_as_memory,
    test_fork_bomb,
    test_hog_that_evicts_its_own_code_is_out_of_memory_too,
    test_memory_hog,
    test_process_limit,
    test_sigkill_is_not_taken_for_memory,
)
from test_teardown import (
    test_gone_after_a_timeout,
    test_gone_after_sigkill_of_the_callers_process_group,
    test_gone_by_the_time_run_returns,
    test_killed_keeper_takes_its_guest_along,
)


@pytest.fixture
def cloche(container):
    return container
