"""A command that is taken over where it parses (tests/hostile/commands.c) cannot harm the host."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from harness import BUILD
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
