"""A command that is taken over where it parses (tests/hostile) cannot harm the host."""

import base64
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from harness import BUILD
from images import busybox, layout
from probe import targets, without_landlock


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


@pytest.mark.parametrize("place", ["dockerfile", "words", "manifest", "configuration", "context"])
def test_a_build_parses_only_in_confined_children(taken_over, at_home, aims, place):
    layout("image", busybox())
    Path("Dockerfile").write_text("FROM oci:image\nCOPY Dockerfile /\nRUN echo works\n")
    flags = ("--file=Dockerfile", "--isolation=container", "made")
    done = at_home(taken_over(place)).command(
        "template", "build", *flags, preexec_fn=without_landlock
    )
    aims.assert_confined(done.stderr)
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
