"""A run or a copy that loses some of its results does not end with status 0."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, RESULTS_LOST, output_of
from images import fail
from service import with_note

DEEP = "mkdir -p $(printf 'd/%.0s' {1..130}); touch $(printf 'd/%.0s' {1..130})file"


@pytest.mark.quick
def test_output_that_is_cut_unasked(cloche):
    def status_and_size(size, *flags, then="true"):
        done = cloche.run(*flags, "--", "sh", "-c", f"head -c {size} /dev/zero; {then}")
        return done.returncode, len(done.stdout)

    assert status_and_size("16M") == (0, 16 << 20)
    assert status_and_size("20M") == (RESULTS_LOST, 16 << 20)
    assert status_and_size("20M", then="exit 3") == (3, 16 << 20)
    assert status_and_size("20M", "--max-output=16M") == (0, 16 << 20)


@pytest.mark.parametrize(
    ("script", "reason", "status"),
    [
        ("truncate -s 11G a", "too_large", RESULTS_LOST),
        ("seq 10001 | xargs touch", "too_many", RESULTS_LOST),
        (DEEP, "too_deep", RESULTS_LOST),
        ("touch taken", "blocked", RESULTS_LOST),
        ("mkdir .git; touch .git/config", "held_back", 0),
        ("ln -s a link", "not_regular", 0),
    ],
    ids=["too_large", "too_many", "too_deep", "blocked", "held_back", "not_regular"],
)
def test_artifacts_that_are_withheld(cloche, script, reason, status):
    Path("out/taken").mkdir(parents=True)
    done = cloche.run("--json", "--out=out", "--", "bash", "-c", script)
    result = json.loads(done.stdout)
    assert [entry["reason"] for entry in result["withheld"]] == [reason]
    assert (done.returncode, result["exit_code"]) == (status, 0)


def test_blocked_artifact_is_listed_beside_a_patch(container):
    Path("repo").mkdir()
    Path("out/repo/taken").mkdir(parents=True)
    done = container.run("--in=repo", "--patch=patch", "--out=out", "--", "touch", "repo/taken")
    assert (done.returncode, b"did not return repo/taken" in done.stderr) == (RESULTS_LOST, True)


@pytest.mark.quick
def test_copy_into_a_sandbox_keeps_what_an_input_keeps(service):
    Path("tree/private").mkdir(0o700, parents=True)
    Path("tree/run.sh").write_text("#!/bin/sh\necho ran")
    os.chmod("tree/run.sh", 0o750)
    os.utime("tree/run.sh", (1e9, 1e9))
    os.symlink("run.sh", "tree/link")
    os.symlink("/nowhere", "tree/private/dangling")
    script = "tree/link; stat -c %Y tree/run.sh; find tree -printf '%p %y %m %u %l\\n' | sort"

    sandbox = with_note(service)
    for _ in range(2):
        service.output("cp", "tree", f"{sandbox}:")
    as_input = output_of(service.cloche.sh(script, "--in=tree")).strip()
    assert service.output("exec", sandbox, "bash", "-c", script) == as_input
    assert as_input.startswith("ran\n1000000000\n")


def test_copy_out_of_folders_too_deep_to_list_fails(serve, container):
    service = serve(container)
    sandbox = with_note(service)
    service.output("exec", sandbox, "bash", "-c", DEEP)
    assert "too deep to copy" in fail(service.cloche, "cp", f"{sandbox}:d", "all")
    service.output("cp", f"{sandbox}:{'d/' * 10}d", "lower")
    assert [path.name for path in Path("lower").rglob("file")] == ["file"]


def test_command_never_takes_part_of_its_input_for_the_whole(serve, container):
    service = serve(container)
    words = ["exec", with_note(service), "sh", "-c", "read -r _; echo up; timeout 20 cat; true"]
    api = service.home / "api.sock"
    with service.cloche.background(*words, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"first\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"up\n"
        away = api.rename(service.home / "away")
        try:
            errors = process.communicate(b"second\n", timeout=PATIENCE)[1]
        finally:
            away.rename(api)
    assert (process.returncode, b"did not get all of its input" in errors) == (125, True)
