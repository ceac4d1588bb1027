"""The fixtures of tests/e2e, less its warming of every template, which is slow when emulated."""

import socket

import pytest
from e2e.conftest import container, engine, leaves_nothing_behind, neighbour

__all__ = ["container", "leaves_nothing_behind", "neighbour"]


@pytest.fixture(scope="session", autouse=True)
def emulated_host():
    if socket.gethostname() != "emulated-host":
        pytest.exit("these tests change systemd's state; use tests/emulated/run", returncode=1)


@pytest.fixture
def gvisor():
    return engine("gvisor")
