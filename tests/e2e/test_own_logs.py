"""Every long-lived sandbox has a log, task or no task."""

import pytest
from own_logs import changes, logged


@pytest.fixture
def host(cloche, serve, world):
    return serve(world.host(cloche), inside=world.inside)


def test_log_tells_a_sandboxs_life(host):
    sandbox = host.output("create", "--allow=api.test", "base")
    host.output(
        "exec", sandbox, "sh", "-c", "curl -s https://api.test/a?q=1; curl -s other.test; true"
    )
    host.output("pause", sandbox)
    host.output("resume", sandbox)
    host.output("rm", sandbox)
    assert changes(host.home, sandbox) == ["created", "paused", "resumed", "killed"]
