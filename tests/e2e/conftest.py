import operator
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest
import sdks
from harness import (
    HOME,
    PATIENCE,
    ROUNDS,
    SLOWDOWN,
    TEMPLATES,
    Cloche,
    default_tier,
    wait_until,
    why_no_kvm,
)
from leftovers import apart, traces
from registry import Registry
from service import Service, link_templates, own_home
from world import World

ENGINES = {
    "container": Cloche("container"),
    "gvisor": Cloche("gvisor"),
    "kvm": Cloche("microvm", {"CLOCHE_MICROVM_ENGINE": "kvm"}),
    "emulated": Cloche("microvm", {"CLOCHE_MICROVM_ENGINE": "emulated"}),
}


OWN_TEMPLATES = ("base", "python")
TIERS = ("container", "gvisor", "microvm")
EVERYTHING = bool(os.environ.get("CLOCHE_TEST_ALL"))
# For tests that start hundreds of sandboxes or boot several, which is too slow under emulation.
FAST_TIERS = TIERS if EVERYTHING or not why_no_kvm() else TIERS[:2]


def pytest_addoption(parser):
    parser.addoption("--tier", choices=TIERS, help="run on this tier alone what runs on any")


def tiers_of(test):
    """What differs between tiers is marked. The rest runs once, where users would run it."""
    only = test.config.getoption("tier")
    if named := test.get_closest_marker("tiers"):
        return [only] if only in named.args else named.args
    if only:
        return [only]
    return TIERS if EVERYTHING or test.get_closest_marker("contract") else [default_tier()]


def pytest_generate_tests(metafunc):
    if "tier" in metafunc.fixturenames:
        tiers = tiers_of(metafunc.definition)
        if "saving_service" in metafunc.fixturenames:
            tiers = [tier for tier in tiers if tier != "container"]
        metafunc.parametrize("tier", tiers)


def pytest_collection_modifyitems(items):
    """Most tests spend half their time waiting, and so go well beside the emulated host. The slow
    need whole cores, so they come late, but not so late that one is left running alone."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    rest = [item for item in items if not item.get_closest_marker("slow")]
    place = len(rest) * 2 // 3
    items[:] = rest[:place] + slow + rest[place:]


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("exhaustive")
    if (
        marker
        and not EVERYTHING
        and (not marker.args or item.callspec.params["tier"] in marker.args)
    ):
        pytest.skip("it takes too long for CI; CLOCHE_TEST_ALL=1 runs it")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            terminalreporter.line(f"{name}={value} {report.nodeid}")


@pytest.fixture(params=range(ROUNDS))
def seed(record_property):
    """A new one each time, unless CLOCHE_TEST_SEED repeats one. The run's summary prints it."""
    value = int(os.environ.get("CLOCHE_TEST_SEED") or secrets.randbits(32))
    record_property("CLOCHE_TEST_SEED", value)
    return value


def engine(name):
    if name == "microvm":
        name = "emulated" if why_no_kvm() else "kvm"
    if name == "kvm" and why_no_kvm():
        pytest.skip(f"tests/emulated runs the kvm engine, since {why_no_kvm().split(';')[0]}")
    return ENGINES[name]


@pytest.fixture
def cloche(tier):
    return engine(tier)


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
    with own_home(names=OWN_TEMPLATES) as home:
        yield home


@pytest.fixture
def serve(service_home, monkeypatch, leaves_nothing_behind):
    """Starts a server, and points the SDKs at it. Whatever it has at the end is killed."""
    with ExitStack() as stack:

        def start(cloche, *flags, inside=operator.call):
            return stack.enter_context(Service(cloche, service_home, monkeypatch, flags, inside))

        yield start


@pytest.fixture
def service(cloche, serve):
    return serve(cloche)


@pytest.fixture
def saving_service(service):
    """On the tiers that can save memory."""
    return service


@pytest.fixture(scope="session")
def shared_world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def world(shared_world):
    shared_world.reset()
    return shared_world


@pytest.fixture(scope="module")
def chromium(shared_world):
    """Not for the whole session, since Playwright keeps an event loop running on this thread."""
    from browser import chromium_in  # here, since most runs need not wait for that import

    with chromium_in(shared_world) as browser:
        yield browser


@pytest.fixture
def people(chromium):
    from browser import People

    people = People(chromium)
    yield people
    people.leave()


@pytest.fixture(scope="session", autouse=True)
def templates():
    if os.geteuid() != 0:
        pytest.exit("sandboxes need root; scripts/test uses sudo", returncode=1)
    assert (TEMPLATES / "templates").exists(), "run the tests through scripts/test"
    HOME.mkdir(0o700, parents=True)
    try:
        link_templates(TEMPLATES, HOME, OWN_TEMPLATES)
        with apart():
            yield
    finally:
        shutil.rmtree(HOME.parent)


@pytest.fixture(autouse=sdks.IS_OLDER)
def older_interpreter_without_tls(monkeypatch):
    """It knows only https://get_host(), which test_sdk_releases tries as it is."""
    monkeypatch.setattr(socket, "getaddrinfo", sdks.resolving_localhost())
    url = property(lambda sandbox: f"http://{sandbox.get_host(49999)}")
    for name in "Sandbox", "AsyncSandbox":
        monkeypatch.setattr(f"e2b_code_interpreter.{name}._jupyter_url", url)


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path, tmp_path_factory, monkeypatch):
    """Each test runs in an empty folder, and also tests teardown and the sanitizers' silence."""
    reports = tmp_path_factory.mktemp("sanitizers")
    for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
        monkeypatch.setenv(variable, f"log_path={reports}/report:print_stacktrace=1")
    monkeypatch.chdir(tmp_path)
    before = traces()
    yield
    left = traces() - before
    with suppress(AssertionError):
        wait_until(
            lambda: not left or left.intersection_update(traces()), "teardown", 10 * SLOWDOWN
        )
    assert left == set()
    assert [report.read_text() for report in reports.iterdir()] == []
