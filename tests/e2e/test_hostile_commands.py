"""A command that is taken over where it parses (tests/hostile) cannot harm the host."""

import base64
import json
import os
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE
from images import busybox, layout
from probe import outcomes, targets, without_landlock
from test_mcp import request


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The stand-ins, beside links to the rest of the build."""
    folder = tmp_path_factory.mktemp("installed")
    for stand_in in (BUILD / "tests").glob("hostile-cloche*"):
        if stand_in.is_file():
            shutil.copy(stand_in, folder / stand_in.name.removeprefix("hostile-"))
    for path in BUILD.iterdir():
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture
def aims():
    with targets() as made:
        yield made


@pytest.fixture(params=[None, without_landlock], ids=["as-is", "no-landlock"])
def kernel(request):
    return request.param


@pytest.fixture
def taken_over(container, installed, aims):
    """Gives the command whose probe runs at a place."""

    def at(place):
        env = {**container.env, **aims.env, "CLOCHE_PROBE_AT": place}
        return replace(container, program=installed / "cloche", env=env)

    return at


def assert_reaches_only(aims, report, wanted, has_folder=False):
    aims.assert_confined(report, has_folder, but=wanted)
    assert all(outcomes(report)[name] for name in wanted)


def test_run_is_confined_before_it_reads_output(taken_over, aims, kernel):
    done = taken_over("output").run("--", "echo", "works", preexec_fn=kernel)
    aims.assert_confined(done.stderr)
    assert (done.returncode, done.stdout) == (0, b"works\n")


@pytest.mark.parametrize("flags", [("--out", "out"), ("--patch", "patch", "--receipt", "receipt")])
def test_run_is_confined_before_it_reads_files(taken_over, aims, kernel, flags):
    Path("work").mkdir()
    script = "echo made > work/new"
    done = taken_over("files").run(
        "--in", "work", *flags, "--", "sh", "-c", script, preexec_fn=kernel
    )
    aims.assert_confined(done.stderr, has_folder=True)
    assert done.returncode == 0
    assert "made\n" in Path("out/work/new" if "--out" in flags else "patch").read_text()


def test_replay_is_confined_before_it_reads_files(container, taken_over, aims):
    flags = ("--out", "out", "--receipt", "receipt")
    assert container.run(*flags, "--", "sh", "-c", "echo made > new").returncode == 0
    done = taken_over("files").command("replay", "receipt")
    aims.assert_confined(done.stderr, has_folder=True)
    assert (done.returncode, done.stdout) == (0, b"nothing differs\n")


def test_root_still_writes_artifacts_into_the_closed_folder_of_another_user(container):
    Path("theirs/out").mkdir(parents=True)
    for folder in ("theirs", "theirs/out"):
        os.chown(folder, 4321, 4321)
        os.chmod(folder, 0o700)
    assert container.sh("mkdir sub; echo made > sub/new", "--out", "theirs/out")["exit_code"] == 0
    made = Path("theirs/out/sub/new")
    assert (made.read_text(), made.stat().st_uid) == ("made\n", 0)


@pytest.mark.parametrize(
    "place", ["dockerfile", "words", "index", "manifest", "configuration", "context", "step"]
)
def test_a_build_parses_only_in_confined_children(taken_over, at_home, aims, place):
    layout("image", busybox())
    Path("Dockerfile").write_text("FROM oci:image\nCOPY Dockerfile /$A\nRUN echo works\n")
    flags = ("--file=Dockerfile", "--isolation=container", "made")
    done = at_home(taken_over(place)).command(
        "template", "build", *flags, preexec_fn=without_landlock
    )
    assert_reaches_only(aims, done.stderr, ["own-sandbox"] if place == "step" else [])
    assert done.returncode == 0 and b"\nworks\n" in done.stderr


@pytest.fixture
def fetch(own, aims):
    """Imports with a skopeo that has been taken over, and returns what that has to say."""
    Path("bin").mkdir()
    shutil.copy(BUILD / "tests/hostile-skopeo", "bin/skopeo")
    Path("archive").write_text(aims.env["CLOCHE_PROBE"])
    env = {
        "PATH": f"{Path.cwd()}/bin:{os.environ['PATH']}",
        "HOME": str(Path.cwd()),
        "REGISTRY_AUTH_FILE": "auth.json",
        "no_proxy": aims.env["CLOCHE_PROBE"],
    }
    words = ("template", "import", "--isolation=container")
    return lambda source, **options: own.command(*words, source, env=env, **options).stderr


@pytest.mark.parametrize("source", ["archive", "127.0.0.1:1/image"])
def test_skopeo_is_confined(fetch, aims, kernel, source):
    aims.assert_confined(fetch(source, preexec_fn=kernel), has_folder=True)


def test_skopeo_gets_only_the_logins_of_its_registry_and_the_mirrors(fetch):
    auths = {"127.0.0.1:1/team": {"auth": "WANTED"}, "127.0.0.1:11": {"auth": "FOREIGN"}}
    helpers = {"127.0.0.1:2": "test", "127.0.0.1:22": "missing"}
    Path("auth.json").write_text(json.dumps({"auths": auths, "credHelpers": helpers}))
    Path(".config/containers").mkdir(parents=True)
    Path(".config/containers/registries.conf").write_text('location = "127.0.0.1:2/mirror"\n')
    helper = Path("bin/docker-credential-test")
    helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "'$(cat)'"}'\n""")
    helper.chmod(0o755)
    said = fetch("127.0.0.1:1/team/image")
    assert b"WANTED" in said and base64.b64encode(b"me:127.0.0.1:2") in said
    assert b"FOREIGN" not in said


def test_root_still_imports_the_closed_image_of_another_user(own):
    layout("image", busybox())
    for path in (Path("image"), *Path("image").rglob("*")):
        os.chown(path, 4321, 4321)
        path.chmod(0o700)
    done = own.command("template", "import", "--isolation=container", "image")
    assert done.returncode == 0, done.stderr


@pytest.fixture
def served(container, serve, taken_over):
    """A sandbox's id, and a way to run a command that is taken over against its server."""
    service = serve(container)
    service.output("key", "create", "canary-owner")

    def command(place, *words, **options):
        env = {"CLOCHE_HOME": str(service.home)}
        done = taken_over(place).command(*words, env=env, **options)
        assert done.returncode == 0, done.stderr
        return done

    return service.output("create", "base"), command


def test_exec_and_cp_reach_only_their_sandbox_and_their_folder(served, aims, kernel):
    box, command = served
    Path("in").mkdir()
    Path("in/file").write_text("copied\n")
    Path("out").mkdir()
    for *words, wanted, has_folder in [
        ("cp", "in", f"{box}:", "write-file", False),
        ("cp", "in/file", f"{box}:single", "write-file", False),
        ("cp", f"{box}:in", "out", "read-file", True),
        ("exec", box, "cat", "single", "start-process", False),
    ]:
        done = command(words[0], *words, preexec_fn=kernel)
        assert_reaches_only(aims, done.stderr, [wanted], has_folder)
    assert done.stdout == Path("out/in/file").read_bytes() == b"copied\n"


def test_a_command_that_asks_the_server_keeps_only_its_routes(served, aims):
    box, command = served
    for *words, wanted in [
        ("create", "base", []),
        ("pause", box, []),
        ("resume", box, []),
        ("ls", "--all", ["list-sandboxes"]),
        ("key", "ls", ["list-keys"]),
        ("rm", box, ["kill-sandbox"]),
    ]:
        done = command("answer", *words, preexec_fn=without_landlock)
        assert_reaches_only(aims, done.stderr, wanted)


def test_a_server_cannot_put_a_command_in_what_env_prints(container):
    values = {"url": "http://[::1]:1", "domain": "a'; touch made; '", "key": "$(touch made)\nb"}
    body = json.dumps(values).encode()
    Path("home").mkdir(mode=0o700)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        listener.bind("home/api.sock")
        listener.listen()
        with (
            container.background("env", env={"CLOCHE_HOME": "home"}) as asker,
            listener.accept()[0] as link,
        ):
            link.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            lines = asker.communicate(timeout=PATIENCE)[0]
    script = lines + b'printf "%s|" "$E2B_API_URL" "$E2B_DOMAIN" "$E2B_API_KEY"'
    shown = subprocess.run(["sh"], input=script, capture_output=True, check=True).stdout
    assert shown.decode().split("|")[:-1] == list(values.values())
    assert not Path("made").exists()


@pytest.fixture
def task(container):
    made = container.command("task", "create", "--prompt=p").stdout.decode().strip()
    yield made
    assert container.command("task", "rm", made).returncode == 0


@pytest.mark.parametrize("flags", [(), ("--out=out",)])
def test_mcp_is_confined_before_it_reads_a_request(taken_over, aims, task, kernel, flags):
    Path("given").write_text("works")
    words = ("mcp", "--isolation=container", "--template=base", "--in=given", f"--task={task}")
    line = request(1, "run_command", command="cat given | tee made").encode()
    done = taken_over("mcp").command(*words, *flags, input=line, preexec_fn=kernel)
    assert_reaches_only(aims, done.stderr, ["own-sandbox"], has_folder=bool(flags))
    assert done.returncode == 0 and b"works" in done.stdout
    assert [path.name for path in Path().glob("out/*")] == (["made"] if flags else [])
    assert b"cat given" in taken_over("nowhere").command("log", task).stdout


def test_root_still_copies_from_and_to_the_closed_folder_of_another_user(served):
    box, command = served
    Path("theirs/tree").mkdir(parents=True)
    Path("theirs/tree/file").write_text("copied")
    for path in ("theirs", "theirs/tree", "theirs/tree/file"):
        os.chown(path, 4321, 4321)
        os.chmod(path, 0o700)
    command("nowhere", "cp", "theirs/tree", f"{box}:")
    command("nowhere", "cp", f"{box}:tree", "theirs/back")
    assert Path("theirs/back/file").read_text() == "copied"


@pytest.mark.parametrize("command", ["verify", "log"])
def test_a_receipt_is_parsed_in_confinement(container, taken_over, aims, command):
    assert container.run("--receipt", "receipt", "--", "true").returncode == 0
    done = taken_over("receipt").command(command, "receipt", preexec_fn=without_landlock)
    aims.assert_confined(done.stderr)
    assert done.returncode == 0 and done.stdout


def test_doctor_reads_its_guests_in_confined_children(taken_over, aims):
    done = taken_over("output").command("doctor", preexec_fn=without_landlock)
    aims.assert_confined(done.stderr)
    assert b"container      works" in done.stdout


def test_the_self_test_reads_the_clocks_in_a_confined_child(gvisor, taken_over, aims):
    cloche = replace(taken_over("clocks"), isolation=gvisor.isolation)
    done = cloche.run("--", "echo", "works", preexec_fn=without_landlock)
    aims.assert_confined(done.stderr)
    assert (done.returncode, done.stdout) == (0, b"works\n")
