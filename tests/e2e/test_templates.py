"""The template store, through small recipes of our own in a copy of the installation."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import FIRST_JAIL_ID, HOME, PATIENCE, Cloche, output_of, wait_until


def recipe(name, script, **settings):
    """Makes a template of busybox and little else. `script` runs in its root."""
    folder = Path("install/templates", name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "template.json").write_text(
        json.dumps({"version": 1, "env": ["PATH=/bin"], **settings})
    )
    (folder / "build").write_text(f"""#!/bin/bash -e
        mkdir "$1"; cd "$1"
        mkdir -p .cloche bin dev etc home/user proc sys tmp var/tmp
        touch etc/{{hostname,hosts,machine-id}}
        cp /bin/busybox bin; ln -s busybox bin/sh
        {script}""")
    (folder / "build").chmod(0o755)


@pytest.fixture
def own(tmp_path):
    return Cloche("container", {"CLOCHE_HOME": str(tmp_path / "home")}).copied_to("install")


def build(cloche, *args, **options):
    done = cloche.command("template", "build", *args, **options)
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


def read_mark(cloche):
    return cloche.json("--template", "tiny", "--", "sh", "-c", "read -r mark < /mark; echo $mark")


def images():
    return os.listdir("home/images")


def test_real_templates_are_listed_and_share_their_files(container):
    listed = json.loads(container.command("template", "ls", "--json").stdout)["templates"]
    assert [template["name"] for template in listed] == ["base", "python"]
    assert (HOME / "templates/base/rootfs/usr/bin/git").samefile(
        HOME / "templates/python/rootfs/usr/bin/git"
    )


def test_image_is_named_by_its_contents_and_kept_while_up_to_date(own):
    recipe("tiny", "echo one > mark")
    assert "building" in build(own, "tiny")
    first = images()
    assert "building" not in build(own, "tiny")
    assert "building" in build(own, "tiny", "--force")
    assert images() == first

    recipe("tiny", "echo two > mark")
    build(own, "tiny")
    assert len(images()) == 1
    assert images() != first
    assert output_of(read_mark(own)) == "two\n"


def test_pool_follows_a_rebuilt_template_and_rm_waits_for_it(own):
    recipe("tiny", "echo one > mark")
    build(own, "tiny")
    with own.serve("tiny=2"):
        assert output_of(read_mark(own)) == "one\n"
        recipe("tiny", "echo two > mark")
        build(own, "tiny")
        assert output_of(read_mark(own)) == "two\n"
        own.wait_for_full_pools()
        assert b"is in use" in own.command("template", "rm", "tiny").stderr
    wait_until(lambda: own.command("template", "rm", "tiny").returncode == 0, "the last sandbox")
    assert images() == []


def test_failed_or_interrupted_build_changes_nothing(own):
    recipe("tiny", "echo one > mark")
    build(own, "tiny")
    before = images()

    recipe("tiny", "echo two > mark; exit 3")
    done = own.command("template", "build", "tiny")
    assert done.returncode == 125
    assert b"failed with status 3" in done.stderr

    recipe("tiny", "echo two > mark; echo halfway; exec sleep 600")
    with own.background("template", "build", "tiny", start_new_session=True) as process:
        assert b"halfway\n" in process.stderr
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE) == 125
    assert (images(), output_of(read_mark(own))) == (before, "one\n")


def test_image_has_no_devices_and_no_owner_of_the_hosts(own):
    recipe("tiny", "mknod device c 1 3; mkfifo fifo; echo one > mark; chmod 4755 mark")
    build(own, "tiny")
    root = Path("home/templates/tiny/rootfs")
    assert not {"device", "fifo"} & set(os.listdir(root))
    assert {path.lstat().st_uid for path in root.rglob("*")} == {FIRST_JAIL_ID}
    assert (root / "mark").stat().st_mode & 0o7777 == 0o4755


@pytest.mark.parametrize("name", ["proc", "dev", ".cloche"])
def test_link_in_an_image_cannot_redirect_a_mount(own, tmp_path, name):
    Path("canary").mkdir()
    recipe("tiny", f"rmdir {name}; ln -s {tmp_path}/canary {name}; echo one > mark")
    build(own, "tiny", env={"CLOCHE_RUNSC": "/no/snapshot/please"})
    result = read_mark(own)
    assert result["exit_code"] == 125
    assert f"{name}: Too many levels of symbolic links" in result["error"]
    assert os.listdir("canary") == []


def test_image_of_a_later_format_is_refused_and_kept(own):
    recipe("tiny", "echo one > mark")
    build(own, "tiny")
    manifest = Path("home/templates/tiny/manifest.json")
    original = manifest.read_text()
    manifest.write_text(json.dumps({**json.loads(original), "version": 3}))
    assert "format version 3" in read_mark(own)["error"]
    manifest.write_text(original)
    assert output_of(read_mark(own)) == "one\n"


def test_failed_warm_up_says_why(own):
    recipe("tiny", "true", warm_up="/warm_up.py")
    done = own.command("template", "build", "tiny")
    assert done.returncode == 125
    assert b"run python3 for the warm-up: No such file" in done.stderr
    assert os.listdir("home/templates/tiny/snapshots") == []
