"""The end-to-end tests of cloche-vmm, on the emulated host's KVM. A host whose own KVM is usable
runs these, and all the others, directly."""

# ruff: noqa: F401
import subprocess
from pathlib import Path

import pytest
from e2e.conftest import ENGINES
from harness import why_no_kvm
from images import succeed
from released import check_saved, upgrading, write_saved
from service import own_home
from test_files import test_only_what_changed_comes_back
from test_isolation import test_no_process_has_the_hosts_ids_or_namespaces
from test_microvm import (
    test_auto_leaves_a_monitor_that_fails_its_self_test,
    test_auto_needs_more_than_a_guest_that_starts,
    test_clock_keeps_its_rate_after_a_restore,
    test_engine_is_confined_and_cannot_change_the_snapshot,
    test_forks_share_saved_pages_and_freed_memory_returns,
    test_guest_has_the_stock_kernel,
    test_kernel_panic_is_an_error_with_its_reason,
    test_killed_engine_is_an_error,
    test_monitor_has_no_files_and_few_descriptors,
    test_ram_beyond_4_gib,
    test_snapshot_that_the_engine_refuses_is_made_again,
    test_twenty_clones_differ_and_know_the_time,
    test_two_cpus_and_files_in_two_clones_at_once,
)
from test_other_hosts import (
    test_doctor_knows_the_kernels_that_start_machines_slowly,
    test_paused_microvm_resumes_on_a_host_that_differs,
)
from test_run import test_streams_are_live
from test_server import test_pooled_sandbox_that_dies_is_replaced
from test_teardown import test_gone_after_a_timeout, test_killed_keeper_takes_its_guest_along


@pytest.fixture(scope="module", autouse=True)
def two_cpus(tmp_path_factory):
    """The emulated host has one. Two vCPUs can share it, if cloche believes that there are two."""
    online, stand_in = "/sys/devices/system/cpu/online", tmp_path_factory.mktemp("cpus") / "online"
    stand_in.write_text("0-1\n")
    subprocess.run(["mount", "--bind", stand_in, online], check=True)
    yield
    subprocess.run(["umount", online], check=True)


@pytest.fixture
def kvm():
    assert why_no_kvm() is None
    return ENGINES["kvm"]


@pytest.fixture
def microvm(kvm):
    return kvm


@pytest.fixture
def cloche(kvm):
    return kvm


def test_session_is_paused_forked_and_has_a_closed_network(kvm):
    def output(*words):
        done = kvm.command(*words)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode().strip()

    # So that its disk is made of several layers. The steps need no virtual machine.
    Path("Dockerfile").write_text("FROM base\nCOPY Dockerfile /added\nRUN rm -r /etc/apt")
    words = ["template", "build", "--file=Dockerfile", "--isolation=container", "--cpus=1"]
    succeed(kvm, *words, "layered")
    with kvm.serve("base=0"):
        sandboxes = [output("create", "layered")]
        try:
            output("exec", sandboxes[0], "sh", "-c", "sudo touch /made; sleep 600 >log 2>&1 &")
            output("exec", sandboxes[0], "sh", "-c", "seq 500000 > numbers; sync")
            output("pause", sandboxes[0])
            output("resume", sandboxes[0])
            sandboxes += output("fork", sandboxes[0]).split()
            # Past the guest's cache, and so from the disk that was saved.
            direct = "dd if=numbers iflag=direct bs=1M status=none | tail -1"
            assert output("exec", sandboxes[1], "sh", "-c", direct) == "500000"
            assert output("exec", sandboxes[1], "head", "-1", "/added") == "FROM base"
            output("exec", sandboxes[1], "test", "!", "-e", "/etc/apt")
            script = "ls /made; pgrep -xc sleep; od -An -N8 -tx8 /dev/urandom"
            first, second = (output("exec", each, "sh", "-c", script).split() for each in sandboxes)
            assert first[:2] == second[:2] == ["/made", "1"] and first[2] != second[2]
            assert "network policy denied" in output("exec", sandboxes[1], "curl", "-s", "a.test")
        finally:
            output("rm", *sandboxes)
    output("template", "rm", "layered")


def test_what_the_first_release_saved_opens(kvm, monkeypatch):
    with own_home() as home, upgrading(kvm, home, monkeypatch) as (service, to_today):
        saved = write_saved(service.output, with_memory=True, leaves_one_running=False)
        to_today()
        check_saved(service.output, saved)
