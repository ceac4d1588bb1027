"""A folder that is copied into a guest may hold the state folder, as a user's home does."""

import operator
from pathlib import Path

from harness import output_of
from images import fail, succeed
from service import Service
from test_build import tiny

__all__ = ["tiny"]

NOTICE = "home: it is Cloche's state folder"


def test_inputs_leave_it_out(tiny):
    Path("project/home").mkdir(parents=True)
    Path("project/home/kept").touch()
    done = tiny.run("--template=tiny", "--in=.", "--", "ls", "-d", "home", "project/home/kept")
    assert done.stdout == b"project/home/kept\n"
    assert NOTICE in done.stderr.decode()


def test_cp_leaves_it_out(tiny, monkeypatch):
    Path("kept").touch()
    Path("home/templates/base").symlink_to(Path("home/templates/tiny").readlink())
    with Service(tiny, Path("home").resolve(), monkeypatch, [], operator.call) as service:
        sandbox = service.output("create", "tiny")
        assert NOTICE in succeed(tiny, "cp", ".", f"{sandbox}:/tmp/copy")
        names = service.output("exec", sandbox, "ls", "/tmp/copy").split()
    assert ("kept" in names, "home" in names) == (True, False)


def test_a_build_refuses_it_unless_it_is_ignored(tiny):
    build = ["template", "build", "--file=Dockerfile", "--isolation=container", "app"]
    for source in ".", "*":
        Path("Dockerfile").write_text(f"FROM tiny\nCOPY {source} /got/")
        assert "home is Cloche's state folder" in fail(tiny, *build)
    Path(".dockerignore").write_text("home\n!**/*.json")
    succeed(tiny, *build)
    names = output_of(tiny.json("--template=app", "--", "ls", "/got")).split()
    assert ("Dockerfile" in names, "images" in names) == (True, False)
