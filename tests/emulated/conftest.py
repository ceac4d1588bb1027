"""The fixtures of tests/e2e, on the emulated host."""

import re
import socket
from pathlib import Path

import pytest
from e2e.conftest import (
    container,
    engine,
    leaves_nothing_behind,
    neighbour,
    serve,
    service,
    service_home,
    templates,
)

__all__ = [
    "container",
    "leaves_nothing_behind",
    "neighbour",
    "serve",
    "service",
    "service_home",
    "templates",
]

EARLIER_OUTPUT = Path("/mnt/earlier-output")


def pytest_collection_modifyitems(config, items):
    """After a freeze, scripts/emulated-host boots again. What has passed need not run twice."""
    passed = re.findall(r"^(tests/\S+::.+?)(?: <- \S+)? PASSED", EARLIER_OUTPUT.read_text(), re.M)
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
    items[:] = [item for item in items if item.nodeid not in passed] or items[-1:]


def pytest_sessionstart():
    if socket.gethostname() != "emulated-host":
        pytest.exit("these tests change systemd's state; use tests/emulated/run", returncode=1)


@pytest.fixture
def gvisor():
    return engine("gvisor")
