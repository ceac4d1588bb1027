import operator
import os
import re
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest
from harness import (
    BUILD,
    HOME,
    PATIENCE,
    SLOWDOWN,
    Cloche,
    traces,
    wait_until,
    why_no_kvm,
)
from registry import Registry
from service import Service, own_home
from world import World

ENGINES = {
    "container": Cloche("container"),
    "gvisor": Cloche("gvisor"),
    "kvm": Cloche("microvm", {"CLOCHE_MICROVM_ENGINE": "kvm"}),
    "emulated": Cloche("microvm", {"CLOCHE_MICROVM_ENGINE": "emulated"}),
}


# What the two slow engines run only on request, since it would take the suite far past its time.
# Nearly all of it tests the host's side, or what the agent does alike on every kernel.
ALIKE = "approvals|clients|code|egress_http|faults|labels|mcp|secrets|server"
ALIKE += "|sdk_(commands|files|interpreter)"
WHEN_EMULATED = re.compile(
    rf"test_({ALIKE}|kills|model)\.py::.*\[microvm|test_(memory_below|twenty_clones).*\[emulated"
)


def pytest_runtest_setup(item):
    if WHEN_EMULATED.search(item.nodeid) and why_no_kvm():
        skip_unless_all()


def skip_unless_all():
    if not os.environ.get("CLOCHE_TEST_ALL"):
        pytest.skip("this engine is slow; CLOCHE_TEST_ALL=1 runs it there too")


def engine(name):
    if name == "microvm":
        name = "emulated" if why_no_kvm() else "kvm"
    if name == "kvm" and why_no_kvm():
        pytest.skip(f"tests/emulated runs the kvm engine, since {why_no_kvm().split(';')[0]}")
    return ENGINES[name]


@pytest.fixture(params=["container", "gvisor", "microvm"])
def cloche(request):
    """Every tier."""
    return engine(request.param)


@pytest.fixture
def gvisor():
    return engine("gvisor")


@pytest.fixture(params=["kvm", "emulated"])
def microvm(request):
    return engine(request.param)


@pytest.fixture
def kvm():
    return engine("kvm")


@pytest.fixture
def container():
    """For what is special to the container tier, or has nothing to do with tiers."""
    return ENGINES["container"]


@pytest.fixture
def neighbour(cloche):
    """A sandbox that is running before the test begins, and must still work when it is over."""
    script = "echo up; read -r line; seq 20000 | sort -rn | head -1 > out; cat out"
    flags = ["--timeout", str(10 * PATIENCE)]
    with cloche.start(*flags, "--", "bash", "-c", script, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        yield
        assert process.communicate(b"go\n", timeout=PATIENCE) == (b"20000\n", b"")
        assert process.returncode == 0


@pytest.fixture
def at_home(tmp_path):
    """Gives a command the empty state folder ./home."""
    return lambda cloche: replace(cloche, env={**cloche.env, "CLOCHE_HOME": str(tmp_path / "home")})


@pytest.fixture
def own(at_home, container):
    return at_home(container)


@pytest.fixture
def registry(world, tmp_path_factory):
    with Registry(world, tmp_path_factory.mktemp("registry")).running() as running:
        yield running


@pytest.fixture(scope="session")
def service_home(templates):
    """A state folder for long-lived sandboxes, so that their server meets no other test's runs."""
    with own_home() as home:
        yield home


@pytest.fixture
def serve(service_home, monkeypatch, leaves_nothing_behind):
    """Starts a server, and points the SDKs at it. Whatever it has at the end is killed."""
    with ExitStack() as stack:

        def start(cloche, *flags, inside=operator.call):
            return stack.enter_context(Service(cloche, service_home, monkeypatch, flags, inside))

        yield start


@pytest.fixture(params=["container", "gvisor", "microvm"])
def service(request, serve):
    return serve(engine(request.param))


@pytest.fixture(params=["gvisor", "microvm"])
def saving_service(request, serve):
    """On the tiers that can save memory."""
    return serve(engine(request.param))


@pytest.fixture(scope="session")
def shared_world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def world(shared_world):
    shared_world.reset()
    return shared_world


@pytest.fixture(scope="session", autouse=True)
def templates():
    if os.geteuid() != 0:
        pytest.exit("sandboxes need root; scripts/test uses sudo", returncode=1)
    env = {**os.environ, "CLOCHE_HOME": str(HOME)}
    subprocess.run([BUILD / "cloche", "template", "build"], env=env, check=True)


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path, tmp_path_factory, monkeypatch):
    """Each test runs in an empty folder, and also tests teardown and the sanitizers' silence."""
    reports = tmp_path_factory.mktemp("sanitizers")
    for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
        monkeypatch.setenv(variable, f"log_path={reports}/report:print_stacktrace=1")
    monkeypatch.chdir(tmp_path)
    before = traces()
    yield
    # Only what stays counts: another shard's sandboxes are briefly nobody's as they come and go.
    left = traces() - before
    with suppress(AssertionError):
        wait_until(
            lambda: not left or left.intersection_update(traces()), "teardown", 10 * SLOWDOWN
        )
    assert left == set()
    assert [report.read_text() for report in reports.iterdir()] == []
