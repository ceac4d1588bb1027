"""The fixtures of tests/e2e, less its warming of every template, which is slow when emulated."""

import socket

import pytest
from e2e.conftest import container, engine, leaves_nothing_behind, neighbour, skip_unless_all

__all__ = ["container", "leaves_nothing_behind", "neighbour"]

# Each boots one more guest, to test what the two microVM engines share.
ON_REQUEST = ("test_a_shape_boots_once", "test_cold_start_uses_no_snapshot")


def pytest_runtest_setup(item):
    if item.name.startswith(ON_REQUEST):
        skip_unless_all()


@pytest.fixture(scope="session", autouse=True)
def emulated_host():
    if socket.gethostname() != "emulated-host":
        pytest.exit("these tests change systemd's state; use tests/emulated/run", returncode=1)


@pytest.fixture
def gvisor():
    return engine("gvisor")
