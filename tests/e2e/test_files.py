"""Inputs and artifacts."""

import base64
import filecmp
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest
from harness import output_of, wait_until

pytestmark = pytest.mark.quick


def paths(entries):
    return [entry["path"] for entry in entries]


def withheld(result):
    return {entry["path"]: entry["reason"] for entry in result["withheld"]}


def files_in(folder):
    return sorted(
        str(path.relative_to(folder)) for path in Path(folder).rglob("*") if not path.is_dir()
    )


@pytest.mark.contract
def test_100_mb_in_and_out(cloche):
    Path("in.bin").write_bytes(os.urandom(100_000_000))
    result = cloche.sh("cp in.bin out.bin", "--in", "in.bin", "--out", "out")
    assert paths(result["artifacts"]) == ["out.bin"]
    assert filecmp.cmp("in.bin", "out/out.bin", shallow=False)


def test_awkward_names(cloche):
    names = ["two words", "café ☕", "new\nline", "-rf", "$(id);'\"", "x" * 255, "..."]
    names.append(os.fsdecode(b"latin-\xe9"))
    Path("in put").mkdir()
    for name in names:
        Path("in put", name).write_bytes(os.fsencode(name))

    result = cloche.sh("cp -r 'in put' copy", "--in", "in put", "--out", "o ut")
    assert {path.name: path.read_bytes() for path in Path("o ut/copy").iterdir()} == {
        name: os.fsencode(name) for name in names
    }
    listed = {
        base64.b64decode(entry["path_base64"]) if "path_base64" in entry else entry["path"].encode()
        for entry in result["artifacts"]
    }
    assert listed == {b"copy/" + os.fsencode(name) for name in names}


@pytest.mark.contract
def test_only_what_changed_comes_back(cloche):
    for name in ("same", "edited", "moved", "disguised", "deleted"):
        Path(name).write_text("1234")
    script = """set -e
    printf 5678 > edited; mv moved renamed; rm deleted; mkdir -p empty a/b; : > a/b/new
    cp -p disguised /tmp/old; sleep 0.02; printf 5678 > disguised; touch -r /tmp/old disguised
    echo hidden > locked; chmod 0 locked"""
    result = cloche.sh(script, "--in", ".", "--out", "../changed")
    expected = ["a/b/new", "disguised", "edited", "locked", "renamed"]
    assert paths(result["artifacts"]) == files_in("../changed") == expected
    assert Path("edited").read_text() == "1234"


@pytest.mark.contract
def test_write_through_a_memory_mapping_comes_back(cloche):
    """Small and large inputs are checked in different ways."""
    Path("data").mkdir()
    names = ["only-mapped", "only-read", "written", "written-by-link"]
    for name, (size, length) in product(names, [("large", 2_000_000), ("small", 1000)]):
        Path("data", f"{name}.{size}").write_bytes(b"x" * length + b"\n")
    code = """import glob, mmap, os
for path in glob.glob("data/*"):
    if "only-read" in path:
        open(path).read()
        continue
    if "by-link" in path:
        os.link(path, path := "link")
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        if "only" not in path:
            mapping[-2:-1] = b"y"
    if path == "link":
        os.unlink(path)"""
    flags = ["--template=base", "--in=data", "--out=out", "--patch=patch"]
    result = cloche.json(*flags, "--", "python3", "-c", code)
    written = sorted(map(str, Path("data").glob("written*")))
    assert paths(result["artifacts"]) == written
    assert all(Path("out", path).read_bytes().endswith(b"xy\n") for path in written)
    patch = Path("patch").read_text()
    assert (patch.count("diff --git"), "only" in patch) == (4, False)


def test_input_folder_keeps_modes_and_links_but_follows_none(cloche):
    Path("secret").write_text("canary")
    Path("project/empty").mkdir(parents=True)
    Path("project/run.sh").write_text("#!/bin/sh\necho ran\n")
    Path("project/run.sh").chmod(0o4755)
    os.utime("project/run.sh", (1e9, 1e9))
    Path("project/inside").symlink_to("run.sh")
    Path("project/outside").symlink_to(Path("secret").resolve())
    os.mkfifo("project/fifo")

    script = "cd project; ls | xargs; ./inside; stat -c '%a %U %Y' run.sh; cat outside 2>&-"
    done = cloche.run("--in", "project/", "--out", "out", "--", "bash", "-c", script)
    assert done.stdout == b"empty inside outside run.sh\nran\n755 user 1000000000\n"
    assert (
        done.stderr
        == b"cloche: left out the input project/fifo: it is not a file, folder or link\n"
    )
    # A link that the caller names is the caller's choice.
    assert output_of(cloche.sh("cat outside", "--in", "project/outside")) == "canary"


@pytest.mark.contract
def test_inputs_that_do_not_fit(cloche):
    Path("big").write_bytes(bytes(3 << 20))
    assert output_of(cloche.sh("wc -c < big", "--in", "big", "--disk", "4M")) == f"{3 << 20}\n"
    result = cloche.sh("echo ran", "--in", "big", "--disk", "2M")
    result.pop("notice", None)
    assert result == {
        "exit_code": 125,
        "error": "copy the inputs: there is no room for big; raise --disk",
    }


def test_only_regular_files_come_back_and_none_can_run(cloche):
    script = """
    ln -s /etc/passwd link; ln -s / folder-link; mkfifo fifo
    python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
    echo x > tool; chmod 6777 tool"""
    result = cloche.sh(script, "--out", "out", umask=0o022)
    assert withheld(result) == dict.fromkeys(
        ["fifo", "folder-link", "link", "socket"], "not_regular"
    )
    assert os.listdir("out") == ["tool"]
    assert stat.S_IMODE(os.stat("out/tool").st_mode) == 0o644


def test_hooks_and_agent_settings_are_held_back(cloche):
    script = """
    git init -q deep/repo 2>/dev/null; mkdir .claude; touch .claude/settings.json
    touch deep/repo/{.gitignore,claude.MD,main.c} .mcp.json"""
    result = cloche.sh(script, "--out", "out", "--max-artifacts", "6")
    held = [".claude", ".mcp.json", "deep/repo/.git", "deep/repo/claude.MD"]
    assert withheld(result) == dict.fromkeys(held, "held_back")
    assert files_in("out") == ["deep/repo/.gitignore", "deep/repo/main.c"]


def test_links_in_the_output_folder_are_not_followed(cloche):
    Path("elsewhere").mkdir()
    Path("elsewhere/file").write_text("canary")
    Path("out").mkdir()
    Path("out/folder").symlink_to("../elsewhere")
    Path("out/link").symlink_to("../elsewhere/file")
    os.link("elsewhere/file", "out/hard")
    os.mkfifo("out/fifo")

    script = "mkdir folder; for name in folder/file link hard fifo; do echo new > $name; done"
    result = cloche.sh(script, "--out", "out")
    assert withheld(result) == dict.fromkeys(["fifo", "folder/file", "link"], "blocked")
    assert Path("out/hard").read_text() == "new\n"
    assert (files_in("elsewhere"), Path("elsewhere/file").read_text()) == (["file"], "canary")


def test_artifacts_are_bounded(cloche):
    script = "truncate -s 1T 0-sparse; mkdir -p $(printf '1/%.0s' {1..140}); touch {a..z}"
    result = cloche.sh(script, "--out", "out", "--max-artifacts", "5")
    assert [(entry["reason"], entry["count"]) for entry in result["withheld"]] == [
        ("too_large", 1),
        ("too_deep", 1),
        ("too_many", 23),
    ]
    assert files_in("out") == ["a", "b", "c"]


def test_hard_links_cannot_multiply_the_size(cloche):
    script = "head -c 3M /dev/zero > a; ln a b; ln a c"
    result = cloche.sh(script, "--out", "out", "--disk", "8M")
    assert (files_in("out"), withheld(result)) == (["a", "b"], {"c": "too_large"})


def test_withheld_names_are_shown_inertly(container):
    done = container.run("--out", "out", "--", "mkfifo", "a\x1b[2J\nb")
    assert done.stderr == rb"cloche: did not return a\x1b[2J\x0ab: it is not a regular file" + b"\n"


def test_full_output_disk_leaves_whole_files_only(container):
    # In a mount namespace of its own, where the output folder is small.
    Path("out").mkdir()
    setup = 'mount -t tmpfs -o size=1m none out; echo old > out/big; "$@"; echo $?; grep -r . out'
    script = "echo new > a; head -c 2M /dev/zero > big"
    wrapper = ["unshare", "--mount", "sh", "-c", setup, "-"]
    done = container.run("--out", "out", "--", "sh", "-c", script, wrapper=wrapper)
    assert sorted(done.stdout.split()) == [b"125", b"out/a:new", b"out/big:old"]
    assert b"big: write: No space left" in done.stderr


def test_killed_copy_leaves_no_part_of_a_file(container):
    script = "echo first > a; truncate -s 900M b"
    with container.start("--out", "out", "--", "sh", "-c", script) as process:
        wait_until(Path("out/a").exists, "the copy to begin")
        process.kill()
    sizes = {path.name: path.stat().st_size for path in Path("out").iterdir()}
    assert sizes in ({"a": 6}, {"a": 6, "b": 900 << 20})


def test_folders_swapped_for_links_during_the_copy_lead_nowhere(container):
    for name in "given/sub", "out/sub", "outside":
        Path(name).mkdir(parents=True)
    for number in range(100):
        Path(f"given/sub/{number}").write_text("plain")
        Path(f"outside/{number}").write_text("canary")
    script = "mkdir sub; for n in $(seq 0 99); do echo made > sub/$n; done; cat given/sub/*"
    flags = ["--in=given", "--out=out"]
    assert output_of(container.sh(script, *flags)) == "plain" * 100

    for parent in "given", "out":
        Path(parent, "link").symlink_to(Path("outside").resolve())
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(lambda: [container.sh(script, *flags) for _ in range(5)])
        while not results.done():
            for parent in "given", "out":
                for old, new in ("sub", "aside"), ("link", "sub"), ("aside", "link"):
                    with suppress(OSError):  # the run may make `sub` while there is none
                        os.rename(f"{parent}/{old}", f"{parent}/{new}")
    assert all("canary" not in result.get("stdout", "") for result in results.result())
    assert {path.read_text() for path in Path("outside").iterdir()} == {"canary"}
