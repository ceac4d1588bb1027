"""serve --on-stop pause, as the systemd unit has it."""

import pytest
from e2b import Sandbox
from harness import wait_until
from leftovers import sandbox_processes


@pytest.mark.contract
def test_sandboxes_are_saved_at_the_stop_and_run_again_at_the_start(service):
    service.stop()
    service.flags = ["--on-stop=pause"]
    service.start()
    running, paused = (Sandbox.create(timeout=900, **service.patient) for _ in range(2))
    for sandbox in running, paused:
        sandbox.files.write("note", "kept")
    pid = running.commands.run("exec sleep 999", background=True).pid
    end = running.get_info().end_at
    paused.pause()

    service.stop()
    wait_until(lambda: not sandbox_processes(), "all of it to have gone")
    service.start()

    script = f"cat note; cat /proc/{pid}/cmdline 2>&- | grep -ac ^sleep; true"
    assert running.commands.run(script).stdout == (
        "kept0\n" if service.isolation == "container" else "kept1\n"
    )
    assert abs((running.get_info().end_at - end).total_seconds()) < 60
    assert paused.get_info().state == "paused"
    assert paused.connect().files.read("note") == "kept"
