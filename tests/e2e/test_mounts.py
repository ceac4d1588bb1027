"""--mount and --patch: a large folder in without a copy, and a repository's changes out."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from harness import HOME, output_of, signed
from images import fail


@pytest.fixture
def data():
    """Its owner's alone, as a folder in a home often is."""
    Path("data/sub").mkdir(parents=True)
    Path("data/sub/file").write_text("shown\n")
    Path("data/sub/file").chmod(0o600)
    Path("data").chmod(0o700)
    Path("outside").write_text("hidden\n")
    Path("data/link").symlink_to(Path("outside").resolve())


@pytest.mark.parametrize("flags", [[], ["--writable"]], ids=["user", "root"])
@pytest.mark.contract
def test_folder_is_shown_and_cannot_be_changed(cloche, data, flags):
    script = """cat /mnt/deep/sub/file in/sub/file; touch made
        exec 2>&-; cat in/link; echo changed > in/sub/file || echo refused
        touch /mnt/deep/new || echo refused"""
    result = cloche.sh(
        script, *flags, "--mount=data:/mnt/deep", "--mount=data:/home/user/in:ro", "--out=out"
    )
    assert output_of(result) == "shown\nshown\nrefused\nrefused\n"
    assert (os.listdir("out"), Path("data/sub/file").read_text()) == (["made"], "shown\n")
    assert ("--mount copies" in result.get("notice", "")) == (cloche.isolation == "microvm")


@pytest.mark.contract
def test_shared_folder_takes_no_room_and_a_copy_does(cloche, data):
    with open("data/large", "wb") as file:
        file.truncate(64 << 20)
    result = cloche.sh("wc -c < /data/large", "--mount=data:/data", "--disk=4M")
    assert (
        "raise --disk" in result["error"]
        if cloche.isolation == "microvm"
        else output_of(result) == f"{64 << 20}\n"
    )


def test_sockets_in_it_lead_nowhere(container, data):
    source = """import socket
for path in '/data/host.sock', '/.cloche/folders/0/host.sock', '/tmp/own.sock':
    if 'own' in path: own = socket.socket(socket.AF_UNIX); own.bind(path); own.listen()
    print(socket.socket(socket.AF_UNIX).connect_ex(path) == 0)"""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("data/host.sock")
        os.chmod("data/host.sock", 0o777)
        server.listen()
        assert output_of(container.python(source, "--mount=data:/data")) == "False\nFalse\nTrue\n"
        leaves = """import os; os.mkdir('/x'); os.chroot('/x'); os.chdir('../' * 20); os.chroot('.')
print(os.listdir('/.cloche/folders/0'))"""
        assert output_of(container.python(leaves, "--mount=data:/data", "--writable")) == "[]\n"


def test_with_a_server_and_with_labels(container, data):
    with container.serve("base=1"):
        result = container.sh(
            "cat /data/sub/file", "--mount=data:/data", "--private=data/sub", "--receipt=receipt"
        )
    assert (output_of(result), result["labels"], result["started_from"]) == (
        "shown\n",
        ["untrusted", "private"],
        "boot",
    )
    assert [entry["path"] for entry in signed("receipt")["inputs"]] == ["/data"]
    assert "had a --mount" in fail(container, "replay", "receipt")


def test_bad_mounts_are_refused(container, data):
    for value, words in [
        ("data", "HOST:GUEST"),
        ("data:/data:rw", "always read-only"),
        ("data:relative", "whole, plain path"),
        ("data:/a/../proc", "whole, plain path"),
        ("data:/proc/1", "needs /proc/1 for itself"),
        ("data:/home", "for itself"),
        ("outside:/data", "not a folder"),
        ("missing:/data", "cannot find"),
        (f"{HOME.parent}:/data", "holds Cloche's own keys"),
    ]:
        assert words in fail(container, "run", f"--mount={value}", "--", "true")


def git(*words):
    command = [
        "git",
        "-C",
        "repo",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        *words,
    ]
    return subprocess.check_output(command, text=True)


@pytest.fixture
def repo():
    files = {
        "edit": b"a\r\nb\r\n",
        "gone": b"x\n",
        "dir/moved": b"m" * 99,
        "same": b"s",
        "run.sh": b"true\n",
        "image": bytes(range(256)),
        "AGENTS.md": b"rules\n",
        "dir/.gitignore": b"*.o\n",
    }
    for name, contents in files.items():
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).write_bytes(contents)
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message=first")


@pytest.mark.contract
def test_changes_come_back_as_a_patch_that_applies(cloche, repo):
    script = r"""cd repo; printf 'c\r\n' >> edit; rm gone; mv dir/moved 'new name'
        chmod +x run.sh; printf '\0' >> image
        touch same dir/built.o ../beside; echo obey > AGENTS.md
        echo evil > .git/hooks/post-commit; ln -s /etc link"""
    result = cloche.sh(script, "--in=repo", "--patch=changes.patch")
    assert output_of(result) == ""
    assert {item["path"] for item in result["withheld"]} == {
        "repo/.git",
        "repo/AGENTS.md",
        "repo/link",
    }
    assert git("status", "--short") == ""
    git("apply", "--index", "../changes.patch")
    assert git("status", "--short").splitlines() == [
        "M  edit",
        "D  gone",
        "M  image",
        'R  dir/moved -> "new name"',
        "M  run.sh",
    ]
    assert Path("repo/edit").read_bytes() == b"a\r\nb\r\nc\r\n"
    assert os.access("repo/run.sh", os.X_OK)


def test_patch_of_the_current_folder_and_of_nothing(container, repo):
    container.sh("rm -r dir; echo file > dir", "--in=.", "--patch=../changes.patch", cwd="repo")
    git("apply", "../changes.patch")
    assert Path("repo/dir").read_text() == "file\n"
    container.sh("true", "--in=repo", "--patch=changes.patch")
    assert Path("changes.patch").read_bytes() == b""
    assert "exactly one" in fail(container, "run", "--patch=p", "--", "true")
